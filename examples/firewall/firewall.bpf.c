/* An XDP firewall: it drops blocked networks, closed ports and hosts that send too fast, and
 * reports each drop through a ring buffer. test_firewall.py tests it. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define SECOND 1000000000ULL

enum reason { PASSED, BLOCKED, CLOSED_PORT, TOO_FAST, MALFORMED, REASONS };

struct network { __u32 length; __be32 address; };
struct window { __u64 start; __u64 packets; };
struct drop_event { __u8 source[4]; __u16 port; __u16 size; enum reason reason; };

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1024);
	__type(key, struct network);
	__type(value, _Bool);
} blocked SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 64);
	__type(key, __u16);
	__type(value, _Bool);
} open_ports SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 65536);
	__type(key, __be32);
	__type(value, struct window);
} senders SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, REASONS);
	__type(key, enum reason);
	__type(value, __u64);
} totals SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
} drops SEC(".maps");

const volatile __u64 packets_per_second = 1000;

static __always_inline int is_too_fast(__be32 source)
{
	struct window fresh = { bpf_ktime_get_ns(), 1 };
	struct window *window = bpf_map_lookup_elem(&senders, &source);

	if (window && fresh.start - window->start < SECOND)
		return ++window->packets > packets_per_second;
	bpf_map_update_elem(&senders, &source, &fresh, BPF_ANY);
	return 0;
}

static __always_inline enum reason judge(void *data, void *end, struct drop_event *event)
{
	struct ethhdr *ethernet = data;
	struct iphdr *ip = (void *)(ethernet + 1);

	if ((void *)ip > end || ethernet->h_proto != bpf_htons(ETH_P_IP))
		return PASSED;
	if ((void *)(ip + 1) > end || ip->ihl < 5)
		return MALFORMED;
	__builtin_memcpy(event->source, &ip->saddr, 4);

	struct network host = { 32, ip->saddr };
	_Bool *is_blocked = bpf_map_lookup_elem(&blocked, &host);
	if (is_blocked && *is_blocked)
		return BLOCKED;

	if (ip->protocol == IPPROTO_TCP || ip->protocol == IPPROTO_UDP) {
		struct udphdr *ports = (void *)ip + ip->ihl * 4; /* TCP's lie at the same place */

		if ((void *)(ports + 1) > end)
			return MALFORMED;
		event->port = bpf_ntohs(ports->dest);
		_Bool *is_open = bpf_map_lookup_elem(&open_ports, &event->port);
		if (!is_open || !*is_open)
			return CLOSED_PORT;
	}
	return is_too_fast(host.address) ? TOO_FAST : PASSED;
}

SEC("xdp") int firewall(struct xdp_md *ctx)
{
	void *data = (void *)(long)ctx->data, *end = (void *)(long)ctx->data_end;
	struct drop_event event = { .size = end - data };

	event.reason = judge(data, end, &event);
	__u64 *total = bpf_map_lookup_elem(&totals, &event.reason);
	if (total)
		++*total;
	if (event.reason == PASSED)
		return XDP_PASS;
	bpf_ringbuf_output(&drops, &event, sizeof(event), 0);
	return XDP_DROP;
}

char LICENSE[] SEC("license") = "Dual BSD/GPL";

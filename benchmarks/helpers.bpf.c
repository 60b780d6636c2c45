/* The other kinds of map and helper, one kind to a program. */
#include "everyday.bpf.c"

#define SIZED_MAP(name, kind, entries) \
	struct { \
		__uint(type, BPF_MAP_TYPE_##kind); \
		__uint(key_size, 4); \
		__uint(value_size, 4); \
		__uint(max_entries, entries); \
	} name SEC(".maps")

struct prefix { __u32 length, address; };

MAP(counters, PERCPU_ARRAY, __u32, struct usage, 256);
MAP(hosts, PERCPU_HASH, __u32, struct usage, 4096);
MAP(few, HASH, __u32, __u64, 32);
KEYLESS_MAP(undo, STACK, struct flow, 1024);
SIZED_MAP(ports, DEVMAP, 64);
SIZED_MAP(listeners, SOCKMAP, 64);
SIZED_MAP(samples, PERF_EVENT_ARRAY, 2);
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__type(key, struct prefix);
	__type(value, __u32);
	__uint(max_entries, 65536);
	__uint(map_flags, BPF_F_NO_PREALLOC);
} routes SEC(".maps");
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__type(key, int);
	__type(value, struct usage);
	__uint(map_flags, BPF_F_NO_PREALLOC);
} by_socket SEC(".maps");
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, 2);
	__array(values, typeof(cells));
} tables SEC(".maps") = { .values = { &cells, &cells } };

extern int bpf_dynptr_from_xdp(struct xdp_md *ctx, __u64 flags, struct bpf_dynptr *into) __ksym;
extern void *bpf_dynptr_slice(const struct bpf_dynptr *of, __u64 at, void *buffer, __u64 size) __ksym;
extern int bpf_strlen(const char *text) __ksym;
extern int bpf_strstr(const char *text, const char *part) __ksym;
extern int bpf_strchr(const char *text, char letter) __ksym;
extern int bpf_strcmp(const char *one, const char *other) __ksym;
unsigned long long load_half(void *skb, unsigned long long at) asm("llvm.bpf.load.half");
unsigned long long load_word(void *skb, unsigned long long at) asm("llvm.bpf.load.word");

const char REQUEST[] = "GET /index.html HTTP/1.1\r\nHost: example.com\r\n";

SEC("xdp") int per_cpu(struct xdp_md *ctx)
{
	__u32 key = flow_of(ctx).source >> 24;
	struct usage first = {}, *all = bpf_map_lookup_elem(&counters, &key);

	bpf_map_update_elem(&hosts, &key, all ?: &first, BPF_ANY);
	return bpf_map_lookup_percpu_elem(&hosts, &key, 0) ? XDP_PASS : XDP_DROP;
}

SEC("xdp") int prefixes(struct xdp_md *ctx)
{
	struct prefix key = { 32, flow_of(ctx).source };

	if (bpf_map_lookup_elem(&routes, &key))
		return XDP_PASS;
	key.length = 24 + (key.address >> 16 & 7);
	return bpf_map_update_elem(&routes, &key, &key.length, BPF_ANY) ? XDP_DROP : XDP_TX;
}

SEC("xdp") int nested(struct xdp_md *ctx)
{
	__u32 key = flow_of(ctx).source >> 24 & 1;
	void *table = bpf_map_lookup_elem(&tables, &key);
	__u64 *cell = table ? bpf_map_lookup_elem(table, &key) : 0;

	return cell ? 1 + (++*cell & 1) : XDP_ABORTED;
}

SEC("xdp") int stack(struct xdp_md *ctx)
{
	struct flow flow = flow_of(ctx);

	bpf_map_push_elem(&undo, &flow, BPF_EXIST);
	return bpf_map_peek_elem(&undo, &flow) ? XDP_DROP : XDP_PASS;
}

SEC("xdp") int each_key(struct xdp_md *ctx)
{
	__u32 key = flow_of(ctx).source >> 24 & 31;
	__u64 sum = 0;

	bpf_map_update_elem(&few, &key, &sum, BPF_NOEXIST);
	return bpf_for_each_map_elem(&few, bump, &sum, 0) & 3;
}

SEC("xdp") int outputs(struct xdp_md *ctx)
{
	struct flow flow = flow_of(ctx);

	bpf_perf_event_output(ctx, &samples, BPF_F_CURRENT_CPU | 32ul << 32, &flow, sizeof(flow));
	return bpf_ringbuf_output(&events, &flow, sizeof(flow), BPF_RB_NO_WAKEUP) ? XDP_DROP : XDP_PASS;
}

SEC("xdp") int dynptrs(struct xdp_md *ctx)
{
	struct bpf_dynptr packet, record;
	struct iphdr copy, *ip;

	bpf_dynptr_from_xdp(ctx, 0, &packet);
	ip = bpf_dynptr_slice(&packet, 14, &copy, sizeof(copy));
	if (!ip || ip->version != 4 || bpf_dynptr_read(&copy, sizeof(copy), &packet, 14, 0))
		return XDP_DROP;
	bpf_ringbuf_reserve_dynptr(&events, sizeof(copy), 0, &record);
	bpf_dynptr_write(&record, 0, &copy, sizeof(copy), 0);
	bpf_ringbuf_submit_dynptr(&record, BPF_RB_NO_WAKEUP);
	return XDP_PASS;
}

SEC("xdp") int chance(struct xdp_md *ctx)
{
	__u64 sum = bpf_get_smp_processor_id() + bpf_jiffies64() + bpf_ktime_get_boot_ns();

	return sum + bpf_get_prandom_u32() + bpf_get_prandom_u32() ? XDP_PASS : XDP_DROP;
}

SEC("xdp") int task(struct xdp_md *ctx)
{
	char comm[16], text[64];

	bpf_get_current_comm(comm, sizeof(comm));
	bpf_probe_read_kernel_str(text, sizeof(text), REQUEST);
	return bpf_get_current_pid_tgid() + bpf_get_current_uid_gid() ? XDP_PASS : XDP_DROP;
}

SEC("xdp") int text(struct xdp_md *ctx)
{
	struct flow flow = flow_of(ctx);
	__u64 args[] = { flow.source >> 8, (long)&flow.destination, flow.source_port };
	char line[48] = {};
	long number;

	bpf_snprintf(line, sizeof(line), "%u to %pI4 port %04x", args, sizeof(args));
	bpf_strtol(line, sizeof(line), 10, &number);
	return bpf_strncmp(line, 4, "1234") + number & 3;
}

SEC("xdp") int strings(struct xdp_md *ctx)
{
	int sum = bpf_strlen(REQUEST) + bpf_strstr(REQUEST, "Host:") + bpf_strchr(REQUEST, '\r');

	return sum + bpf_strcmp(REQUEST, "GET /about") & 3;
}

SEC("xdp") int encapsulate(struct xdp_md *ctx)
{
	struct iphdr ip;

	if (bpf_xdp_load_bytes(ctx, 14, &ip, sizeof(ip)) || bpf_xdp_adjust_head(ctx, -20))
		return XDP_DROP;
	ip.check = ~bpf_csum_diff(0, 0, (void *)&ip, sizeof(ip), 0);
	bpf_xdp_store_bytes(ctx, 14, &ip, sizeof(ip));
	return bpf_xdp_adjust_tail(ctx, -4) ? XDP_DROP : XDP_TX;
}

SEC("xdp") int forward(struct xdp_md *ctx)
{
	struct bpf_fib_lookup route = { .family = 2, .ifindex = 1, .ipv4_dst = flow_of(ctx).source };
	__u32 key = route.ipv4_dst >> 24 & 63;
	struct bpf_sock *listener = bpf_map_lookup_elem(&listeners, &key);

	if (listener)
		return bpf_sk_release(listener);
	if (!bpf_fib_lookup(ctx, &route, sizeof(route), 0))
		return XDP_ABORTED;
	return bpf_redirect_map(&ports, key, XDP_PASS);
}

SEC("tc") int resize(struct __sk_buff *skb)
{
	if (bpf_skb_adjust_room(skb, 8, BPF_ADJ_ROOM_NET, 0) || bpf_skb_change_tail(skb, 90, 0))
		return TC_ACT_SHOT;
	return bpf_skb_change_proto(skb, bpf_htons(0x86dd), 0) ? TC_ACT_SHOT : TC_ACT_OK;
}

SEC("tc") int vlan(struct __sk_buff *skb)
{
	bpf_skb_vlan_push(skb, bpf_htons(0x8100), 5);
	bpf_skb_vlan_push(skb, bpf_htons(0x88a8), 6);
	bpf_skb_vlan_pop(skb);
	return bpf_redirect(1, 0);
}

SEC("tc") int tunnel(struct __sk_buff *skb)
{
	struct bpf_tunnel_key key = { .tunnel_id = bpf_get_hash_recalc(skb) >> 8, .tunnel_ttl = 64 };

	return bpf_skb_set_tunnel_key(skb, &key, sizeof(key), 0) ? TC_ACT_SHOT : TC_ACT_OK;
}

SEC("tc") int sockets(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	struct usage *usage;

	if (!sk || !(sk = bpf_sk_fullsock(sk)) || !bpf_get_socket_cookie(skb))
		return TC_ACT_SHOT;
	usage = bpf_sk_storage_get(&by_socket, sk, 0, BPF_SK_STORAGE_GET_F_CREATE);
	return usage ? usage->packets++ : TC_ACT_SHOT;
}

SEC("tc") int legacy(struct __sk_buff *skb)
{
	return load_half(skb, 12) + load_word(skb, 26) + load_word(skb, 30) + load_half(skb, 36) & 3;
}

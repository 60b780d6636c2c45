/* An XDP program that gives each UDP port a quota of packets. test_limiter.c tests it. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 quota = 100;
__u64 packets;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, __u16);
    __type(value, __u32);
} used SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 4096);
} drops SEC(".maps");

int limit_udp(struct xdp_md *ctx);

struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 256);
    __type(key, __u32);
    __array(values, int(struct xdp_md *));
} by_protocol SEC(".maps") = {.values = {[IPPROTO_UDP] = limit_udp}};

static __always_inline void *header(struct xdp_md *ctx, int offset, int size)
{
    void *start = (void *)(long)ctx->data + offset;
    return start + size > (void *)(long)ctx->data_end ? NULL : start;
}

static __noinline __u32 charge(__u16 port)
{
    __u32 first = 1, *count = bpf_map_lookup_elem(&used, &port);
    if (count)
        return ++*count;
    bpf_map_update_elem(&used, &port, &first, BPF_ANY);
    return first;
}

SEC("xdp")
int limit_udp(struct xdp_md *ctx)
{
    struct udphdr *udp = header(ctx, ETH_HLEN + sizeof(struct iphdr), sizeof(*udp));
    if (!udp)
        return XDP_DROP;
    __u16 port = bpf_ntohs(udp->dest);
    if (charge(port) <= quota)
        return XDP_PASS;
    bpf_ringbuf_output(&drops, &port, sizeof(port), 0);
    return XDP_DROP;
}

SEC("xdp")
int limiter(struct xdp_md *ctx)
{
    struct ethhdr *ethernet = header(ctx, 0, ETH_HLEN + sizeof(struct iphdr));
    packets++;
    if (ethernet && ethernet->h_proto == bpf_htons(ETH_P_IP))
        bpf_tail_call(ctx, &by_protocol, ((struct iphdr *)(ethernet + 1))->protocol);
    return XDP_PASS;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";

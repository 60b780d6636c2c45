/* Sends connections for a service's address, 10.96.0.1:443, to its backend, 10.0.0.7:8443. */
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

SEC("cgroup/connect4")
int connect(struct bpf_sock_addr *ctx)
{
	if (ctx->user_ip4 == bpf_htonl(0x0a600001) && ctx->user_port == bpf_htons(443)) {
		ctx->user_ip4 = bpf_htonl(0x0a000007);
		ctx->user_port = bpf_htons(8443);
	}
	return 1;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";

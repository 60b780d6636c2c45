/* An ordinary libbpf test suite. It needs root, or `emu exec`. */
#include <bpf/bpf.h>
#include <netinet/in.h>
#include <stdio.h>

#include "limiter.skel.h"

static struct limiter_bpf *skeleton;
static int failures, reported_port;

static void expect(const char *what, long found, long wanted)
{
    printf("%s %s: %ld\n", found == wanted ? "ok" : "FAILED", what, found);
    failures += found != wanted;
}

static int verdict(int protocol, int port)
{
    unsigned char frame[64] = {[12] = 8, [14] = 0x45, [23] = protocol, [36] = port >> 8, port};
    LIBBPF_OPTS(bpf_test_run_opts, run, .data_in = frame, .data_size_in = sizeof(frame));
    int error = bpf_prog_test_run_opts(bpf_program__fd(skeleton->progs.limiter), &run);
    return error ? error : (int)run.retval;
}

static int on_drop(void *context, void *data, size_t size)
{
    reported_port = *(__u16 *)data;
    return 0;
}

int main(void)
{
    if (!(skeleton = limiter_bpf__open()))
        return 2;
    skeleton->rodata->quota = 2;
    if (limiter_bpf__load(skeleton))
        return 2;
    struct ring_buffer *drops = ring_buffer__new(bpf_map__fd(skeleton->maps.drops), on_drop, 0, 0);
    if (!drops)
        return 2;

    expect("TCP passes", verdict(IPPROTO_TCP, 53), XDP_PASS);
    expect("the first datagram passes", verdict(IPPROTO_UDP, 53), XDP_PASS);
    expect("so does the second", verdict(IPPROTO_UDP, 53), XDP_PASS);
    expect("nothing is reported yet", ring_buffer__poll(drops, 0), 0);
    expect("the third is dropped", verdict(IPPROTO_UDP, 53), XDP_DROP);
    expect("one drop is reported", ring_buffer__poll(drops, 1000), 1);
    expect("with its port", reported_port, 53);
    expect("every packet was counted", skeleton->bss->packets, 4);

    __u16 port = 53;
    skeleton->bss->packets = 100;
    bpf_map_delete_elem(bpf_map__fd(skeleton->maps.used), &port);
    expect("a port can start again", verdict(IPPROTO_UDP, 53), XDP_PASS);
    expect("the count goes on from ours", skeleton->bss->packets, 101);
    return failures != 0;
}

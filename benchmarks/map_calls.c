/* Prints the nanoseconds of a lookup, an update, and an entry of each kind of batch. */
#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { ENTRIES = 100000, CALLS = 5000, ROUNDS = 12 };
static uint64_t keys[ENTRIES], values[ENTRIES], place;

static double time_of(int command, union bpf_attr attr, int calls)
{
    double best = 1e18;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int n = 0; n < calls; n++)
            if (syscall(SYS_bpf, command, &attr, sizeof(attr)) && attr.batch.count != ENTRIES)
                exit(1);
        clock_gettime(CLOCK_MONOTONIC, &end);
        double taken = (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec;
        best = taken < best ? taken : best;
    }
    return best / calls;
}

int main(void)
{
    static union bpf_attr map = {.map_type = BPF_MAP_TYPE_HASH, 8, 8, ENTRIES}, one, all;
    int fd = syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map));
    if (fd < 0)
        return 77;
    for (int n = 0; n < ENTRIES; n++)
        keys[n] = n * 7919ul;
    one.map_fd = all.batch.map_fd = fd;
    one.key = all.batch.keys = (uintptr_t)keys;
    one.value = all.batch.values = (uintptr_t)values;
    all.batch.out_batch = (uintptr_t)&place;
    all.batch.count = ENTRIES;
    double updates = time_of(BPF_MAP_UPDATE_BATCH, all, 1) / ENTRIES;
    double lookups = time_of(BPF_MAP_LOOKUP_BATCH, all, 1) / ENTRIES;
    double lookup = time_of(BPF_MAP_LOOKUP_ELEM, one, CALLS);
    printf("%f %f %f %f\n", lookup, time_of(BPF_MAP_UPDATE_ELEM, one, CALLS), lookups, updates);
}

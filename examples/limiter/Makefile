# Needs clang, bpftool and libbpf. Then: emu exec -t coverage -- ./test_limiter
CLANG ?= $(firstword $(shell command -v clang || command -v clang-19) clang)

test_limiter: test_limiter.c limiter.skel.h
	$(CC) -O2 -Wall -o $@ $< -lbpf

limiter.skel.h: limiter.bpf.o
	bpftool gen skeleton $< > $@

limiter.bpf.o: limiter.bpf.c
	$(CLANG) -O2 -g -target bpf -I/usr/include/$(shell $(CC) -print-multiarch) -c -o $@ $<

.DELETE_ON_ERROR:

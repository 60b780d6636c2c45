PYTHON ?= python3
CLANG ?= clang-19
BIN := .venv/bin
SOURCE := emu instrument loaders tools

.PHONY: demo test lint bench fixtures compiled

demo: compiled
	$(BIN)/emu run -t inscount examples/gateway.bpf.o --prog gateway \
		--maps examples/gateway.maps.json --pcap examples/traffic.pcap

test: compiled
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: compiled
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# Bytecode and the most used native code are compiled once, so that no later run pays for them.
compiled: .venv/installed
	@$(BIN)/python -m compileall -q $(SOURCE)
	@$(BIN)/emu run -- /bin/true >/dev/null 2>&1 || true
	@$(BIN)/emu run --engine llvm examples/gateway.bpf.o --prog gateway --pcap examples/traffic.pcap >/dev/null

# The committed objects. Rebuilding needs clang and libbpf's headers; nothing else does.
BPF_CFLAGS = -O2 -g -target bpf -mcpu=v3 -fno-strict-aliasing \
	-I/usr/include/$(shell gcc -dumpmachine) -fdebug-prefix-map=$(CURDIR)=.
FIXTURES := $(patsubst %.c,%.o,$(shell find examples tests/fixtures -name '*.bpf.c'))

%.bpf.o: %.bpf.c
	$(CLANG) $(BPF_CFLAGS) -c $< -o $@

examples/traffic.pcap: examples/make_traffic.py
	$(PYTHON) $< $@ 1000

# A folder of fixtures with needs of its own adds rules, and adds to FIXTURES.
include $(wildcard tests/fixtures/*/rules.mk)

fixtures: $(FIXTURES) examples/traffic.pcap

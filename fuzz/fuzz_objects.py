"""eBPF ELF objects: loading, describing, listing, linking and a short run."""

import sandbox
from mutations import damage_elf
from needs import EXAMPLES, FIXTURES

mutate = damage_elf

_FLAGS = (
    *("--show-maps", "--show-maps --json --events", "--type xdp -t coverage"),
    *("--type raw -t calltrace", "--ctx task.mm.arg_start=4", "--ctx arg0=/etc/hosts"),
)


def seeds():
    paths = sorted([*FIXTURES.rglob("*.o"), *EXAMPLES.rglob("*.o")])
    # One version of clang stands for the rest, and large objects make slow inputs.
    alike = [path for path in paths if path.name.startswith("clang-") and "19-v4" not in path.name]
    return [p.read_bytes() for p in paths if p not in alike and p.stat().st_size < 45_000]


def check(data):
    path = sandbox.saved("input.o", data)
    if sandbox.view(data, path, "ebpf"):
        sandbox.run_briefly(path, "ebpf", sandbox.pick(data, _FLAGS))

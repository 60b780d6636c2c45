"""Metal archives and raw Apple GPU code: loading, both decoders, the views and runs."""

import sandbox
import shaders
from mutations import damage_or_splice, splice
from needs import EXAMPLES

_ISAS = ("apple9", "apple10", "agx")
_TOOLS = ("-t clauses", "-t reglife", "-t deadwrites", "-t coverage -t profile")
_VALUE_TOOLS = ("-t races", "-t coalescing -t divergence", "-t memtrace -t reglife", "-t explain")
_DISPATCH = (
    "--grid 20,2 --threadgroup 20,2 --buffer 0=zeros:1024 --buffer 1=zeros:1024 "
    "--uniform u4=0 --uniform u6=3 --uniform u7=5"
)


def seeds():
    older, newer = (
        shaders.assemble((EXAMPLES / "shaders" / f"row_sum.{chip}.s").read_text(), isa)
        for chip, isa in (("m4", "apple9"), ("m5", "apple10"))
    )
    stages = {"__vertex": shaders.stage(older), "__fragment": shaders.stage(older, address=64)}
    return [
        *(bytes([number]) + code for number in range(3) for code in (older, newer)),
        b"\2" + shaders.archive(stages),
        b"\1" + shaders.archive({"__compute": shaders.stage(newer)}, shaders.UNLISTED, "<"),
        *(b"\2" + shaders.assemble(shaders.example(name)) for name in ("reduce.s", "matmul.s")),
        b"\0" + shaders.stage(older),
        b"\2" + shaders.library("kernel", "other"),
    ]


def mutate(data, rng):
    head, code = data[:1], data[1:]
    if rng.random() < 0.2:  # new instructions, for the forms that the examples lack
        return head + splice(code + rng.randbytes(2 * rng.randint(1, 8)), rng)
    return head + damage_or_splice(code, rng)


def check(data):
    """The first byte chooses the encoding."""
    isa, path = _ISAS[sum(data[:1]) % len(_ISAS)], sandbox.saved("input.bin", data[1:])
    if sandbox.view(data, path, isa):
        sandbox.run_briefly(path, isa, sandbox.pick(data, _TOOLS))
        sandbox.run_briefly(path, isa, f"{sandbox.pick(data, _VALUE_TOOLS)} {_DISPATCH}")

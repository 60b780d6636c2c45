"""Helpers that native code answers by itself."""

from collections.abc import Sequence

from emu.ebpf.engine.llvm.ir import GUEST, LIKELY, STATE, Function, Value, pointer
from emu.ebpf.engine.llvm.memory import ends_inside, locate
from emu.ebpf.engine.llvm.runtime import Runtime
from emu.ebpf.helpers.registry import Model
from emu.ebpf.isa.integers import WORD
from emu.ebpf.maps.base import Map
from emu.ebpf.maps.lookup_cache import MULTIPLIER, LookupCache
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.memory import INDEX_SHIFT, Space, host_address


def shortcut(
    code: Function,
    runtime: Runtime,
    definitions: dict[str, str],
    model: Model,
    args: Sequence[Value],
    known_map: Map | None,
) -> Value | None:
    """Generate the helper's result, which is -1 if it raised; or None if there is no shortcut."""
    if model.is_mock:
        return None
    if model.name == "bpf_ktime_get_ns":
        return code.load(runtime.cell(cells.CLOCK), STATE)
    if model.name != "bpf_map_lookup_elem" or not known_map:
        return None
    way = known_map.native_lookup()
    if way is None:
        return None
    name = f"lookup{known_map.handle}"
    if name not in definitions:
        definitions[name] = _lookup(name, runtime, definitions, model, known_map, way)
    return code.value(f"call i64 @{name}(i64 {args[0]}, i64 {args[1]})")


def _lookup(
    name: str,
    runtime: Runtime,
    definitions: dict[str, str],
    model: Model,
    map_: Map,
    way: Space | LookupCache,
) -> str:
    code = Function()

    def ask_python() -> Value:
        succeeded, address = runtime.call_python(
            code, model.function, ["%map", "%key"], definitions, wants_result=True
        )
        with code.when(code.value(f"xor i1 {succeeded}, true")):
            code.finish(f"ret i64 {WORD}")
        return address

    key = locate(code, runtime.table, "%key")
    usable = code.value(
        f"and i1 {key.exists}, {ends_inside(code, key, map_.key_size, write=False)}"
    )
    expected = code.test("==", 64, "%map", str(map_.handle))
    with code.when(code.value(f"and i1 {usable}, {expected}"), LIKELY):
        if isinstance(way, Space):
            code.finish(f"ret i64 {_element(code, way, key.host)}")
        else:
            entry, words = _probe_cache(code, way, key.host)
            address = ask_python()
            epoch = code.load(pointer(host_address(way.epoch)), STATE)
            for position, word in enumerate((address, epoch, *words)):
                code.store(code.offset(entry, position, "i64"), word, STATE)
            code.finish(f"ret i64 {address}")
    code.finish(f"ret i64 {ask_python()}")
    head = f"define internal i64 @{name}(i64 %map, i64 %key) noinline nounwind {{"
    return "\n".join((head, *code.lines, "}"))


def _element(code: Function, values: Space, key: Value) -> Value:
    index = code.widen(code.load(key, GUEST, "i32"), 32)
    address = code.value(f"or i64 {code.value(f'shl i64 {index}, {INDEX_SHIFT}')}, {values.first}")
    present = code.test("<", 64, index, str(values.count))
    return code.value(f"select i1 {present}, i64 {address}, i64 0")


def _probe_cache(code: Function, cache: LookupCache, key: Value) -> tuple[Value, list[Value]]:
    """Return from the function on a hit; else give the key's entry and its words."""
    words, mixed = [], "0"
    for start in range(0, cache.key_size, 8):
        bits = 8 * min(8, cache.key_size - start)
        words.append(code.widen(code.load(code.offset(key, start), GUEST, f"i{bits}"), bits))
        mixed = code.value(f"mul i64 {code.value(f'xor i64 {mixed}, {words[-1]}')}, {MULTIPLIER}")
        mixed = code.value(f"xor i64 {mixed}, {code.value(f'lshr i64 {mixed}, 32')}")
    spread = code.value(f"mul i64 {mixed}, {MULTIPLIER}")
    slot = code.value(f"lshr i64 {spread}, {cache.shift}")
    entry = code.offset(pointer(host_address(cache.entries)), slot, f"[{cache.width} x i64]")
    hit = "true"
    epoch = code.load(pointer(host_address(cache.epoch)), STATE)
    for position, word in enumerate((epoch, *words), 1):
        same = code.test("==", 64, word, code.load(code.offset(entry, position, "i64"), STATE))
        hit = code.value(f"and i1 {hit}, {same}")
    with code.when(hit, LIKELY):
        code.finish(f"ret i64 {code.load(entry, STATE)}")
    return entry, words

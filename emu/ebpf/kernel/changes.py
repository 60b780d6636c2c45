"""What invocations have changed in a kernel, as plain data, so that a replay can leave them out.

It is exact because nothing is assumed: a change to anything that is not listed here means that
there is no such data. It is safe because all that is listed is guest data, or an index that is
checked where it is used. Never list a host address, or a field that vouches for one.
"""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import source_hash
from pathlib import Path
from random import Random
from typing import Any

from emu import jit
from emu.ebpf.kernel.history import STATEFUL
from emu.ebpf.kernel.kernel import Kernel
from emu.ebpf.maps.slab import Slab
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.memory import MAX_GUEST_BYTES, Memory, Space
from emu.errors import InputError
from emu.instrument.guest import Tracker
from emu.instrument.snapshot import Snapshot, pages_of

MOST_BYTES = 64 << 20  # of a state, which is copied

# By class, the numbers and arrays that are saved.
SAVED = {
    "Backlog": "count _start _end _bytes",
    "BloomFilter": "bits",
    "CgroupStorage": "_key",
    "Channel": "lost",
    "Clock": "shift",
    "Entries": "size used _rows _slots",
    "Formatter": "_text _room _length _packed _overflows _symbol",
    "Hash": "_spare",
    "HostCalls": "_tail_calls",
    "LpmTrie": "_counts _in_use _cleared",
    "LruHash": "_unmade",
    "Output": "padded events_made _lines_printed _samples_sent",
    "Packet": "start size",
    "PerfEventArray": "_sent",
    "Queue": "size _oldest _room _values",
    "RingBuffer": "produced _consumed _read_before",
    "Skb": "length linear unseen_link network transport verified_checksums is_encapsulated "
    "has_hash has_tunnel",
    "Slab": "_next _unused _freed _freed_count",
    "SocketFinder": "_copy",
    "StackTraces": "_value",
    "StructContext": "metadata",
    "Timers": "soonest _serial _key",
    "TunnelState": "key flags options options_size",
    "Xdp": "fragment_bytes",
    "_Draws": "_numbers _used",
    "_Lists": "count hand sizes newer older home marks addresses keys",
    "_SpinLock": "invocation address",
    "_Starts": "used words",
}
# These mean nothing between invocations, or are brought back by growing a slab again.
IGNORED = {
    "Reservations": "_rows",
    "Slab": "_batch _firsts",
    "StructContext": "redirect_kind _redirect_target _redirect_flags _redirect_map",
}
_CELLS = (cells.INVOCATION, cells.CLOCK, cells.ARGUMENT_1, cells.ARGUMENT_2)
_COUNTS_OF_EVENTS = ("Output events_made", "Output _lines_printed", "Output _samples_sent")
_OWN = ("cell", "memory", "space")  # what `_values` names beside the holders


class _TooLarge(Exception):
    pass


class _State:
    """A kernel between invocations."""

    def __init__(self, kernel: Kernel) -> None:
        memory, holders = kernel.memory, _holders(kernel)
        self._kernel, self._spaces = kernel, len(memory.spaces)
        self._slabs = {n: [*slab._firsts] for n, slab in holders.items() if isinstance(slab, Slab)}
        self._fields: dict[str, Any] = {}
        size, left_out = 0, [memory, *memory.spaces, kernel.invocation.cells.obj]
        for name, value in _values(kernel, holders):
            if isinstance(value, memoryview):
                left_out.append(value.obj)
                value = value.nbytes, pages_of(value)
                if (size := size + sum(map(len, value[1].values()))) > MOST_BYTES:
                    raise _TooLarge
            self._fields[name] = value
        others = {name: _other_fields(holder) for name, holder in holders.items()}
        self._others = holders, others, kernel.linking, len(kernel.parts.made)
        self._windows = memory.windows(but=kernel.invocation.packet.space)
        roots = [value for fields in others.values() for value in fields.values()]
        roots += kernel.parts.made.values()
        self._rest = Snapshot([tuple(roots)], STATEFUL, [*left_out, *holders.values()])

    def since(self, base: "_State") -> dict[str, Any] | None:
        """For `apply` on a kernel that is as `base` was. None if that would not be exact."""
        if not (
            self._others == base._others
            and self._windows[: base._spaces] == base._windows
            and self._rest.is_like(base._rest)
        ):
            return None
        owners = {first: name for name, firsts in self._slabs.items() for first in firsts}
        spaces = self._kernel.memory.spaces[base._spaces : self._spaces]
        if None in (grown := [owners.get(space.first) for space in spaces]):
            return None
        fields = {}
        for name, value in self._fields.items():
            if (old := base._fields.get(name)) != value:
                fields[name] = _new_pages(value, old) if isinstance(value, tuple) else value
        return {"build": _build(), "grown": grown, "fields": fields}


def track(kernel: Kernel) -> Tracker | None:
    def changes() -> Any:
        with suppress(_TooLarge):
            return _State(kernel).since(base)

    with suppress(_TooLarge):
        base = _State(kernel)
        return changes
    return None


def apply(kernel: Kernel, changes: Any) -> bool:
    """False, with nothing changed, if they are not for this emu or this replay needs the run."""
    holders, memory = _holders(kernel), kernel.memory
    match changes:
        case {"build": build, "grown": list(grown), "fields": dict(fields)} if build == _build():
            # A part is made as code is translated, so this tier may lack one.
            named = [*grown, *(str(name).rpartition(" ")[0] for name in fields)]
        case _:
            return False
    if not all(isinstance(name, str) and (name in holders or name in _OWN) for name in named):
        return False
    if kernel.output.keeps_events and not fields.keys().isdisjoint(_COUNTS_OF_EVENTS):
        return False
    try:
        for name in grown:
            if not isinstance(slab := holders[name], Slab):
                raise TypeError
            slab._grow()
        known = dict(_values(kernel, holders))
        for name, value in fields.items():
            _set(kernel, holders, name, known[name], value)
        if not all(getattr(holders.get(name), "is_sound", True) for name in {*named}):
            raise ValueError
        packet = kernel.invocation.packet
        packet.move(packet.start, packet.size)
    except (AssertionError, LookupError, OverflowError, TypeError, ValueError):
        raise InputError("the trace is damaged: a checkpoint is malformed") from None
    memory.views.clear()
    return True


def _values(kernel: Kernel, holders: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    state = kernel.invocation.cells
    yield from ((f"cell {index}", state[index]) for index in _CELLS)
    yield "cell arguments", state[cells.ARGUMENTS :]
    yield "memory charged", kernel.memory.charged
    yield from ((f"space {space.number}", space.storage) for space in kernel.memory.spaces)
    for name, holder in holders.items():
        if isinstance(holder, Random):
            yield f"{name} state", array("I", holder.getstate()[1]).tobytes()
        for field in _listed(SAVED, holder):
            yield f"{name} {field}", getattr(holder, field)


def _set(kernel: Kernel, holders: dict[str, Any], name: str, old: Any, new: Any) -> None:
    owner, _, field = name.rpartition(" ")
    if isinstance(old, memoryview):
        size, pages = new
        if size != old.nbytes:
            if not 0 <= size <= MAX_GUEST_BYTES:
                raise ValueError
            item = (holder := holders[owner])._layout_[field].kind.item
            setattr(holder, field, old := jit.array(item, size // item.size))
        for offset, page in dict(pages).items():
            old.cast("B")[offset : offset + len(page)] = page
    elif owner == "cell":
        kernel.invocation.cells[int(field)] = new
    elif owner == "memory":
        kernel.memory.charge(max(int(new) - old, 0), "a checkpoint")
    elif isinstance(holder := holders[owner], Random):
        holder.setstate((Random.VERSION, tuple(memoryview(new).cast("I")), None))
    else:
        setattr(holder, field, new)


def _new_pages(new: tuple[int, dict[int, bytes]], old: Any) -> tuple[int, dict[int, bytes]]:
    size, pages = new
    before = old[1] if old and old[0] == size else {}
    emptied = {at: bytes(len(page)) for at, page in before.items() if at not in pages}
    return size, emptied | {at: page for at, page in pages.items() if before.get(at) != page}


def _holders(kernel: Kernel) -> dict[str, Any]:
    """The records that may have something to save, by names that any replay has for them too."""
    found = {kind.__name__: part for kind, part in kernel.parts.made.items()}
    found = {name: part for name, part in found.items() if _is_holder(part)}
    found |= {f"map {name}": map_ for name, map_ in kernel.maps.by_name.items()}
    found |= {f"context {pc}": context for pc, context in kernel.contexts.items()}
    pending, seen = sorted(found), {*map(id, found.values())}
    for name in pending:
        for field, value in sorted(vars(found[name]).items()):
            if _is_holder(value) and id(value) not in seen:
                seen.add(id(value))
                found[path := f"{name}.{field}"] = value
                pending.append(path)
    return found


def _is_holder(value: object) -> bool:
    is_left_out = isinstance(value, Memory | Space) or getattr(value, "is_constant", False)
    return isinstance(value, jit.Record | Random) and not is_left_out


def _other_fields(holder: Any) -> dict[str, Any]:
    if isinstance(holder, Random):
        return {}
    listed = _listed(SAVED, holder) + _listed(IGNORED, holder)
    names = {*vars(holder), *holder._layout_} - {*listed, *getattr(holder, "transient", ())}
    return {name: getattr(holder, name) for name in names}


def _listed(table: dict[str, str], holder: object) -> list[str]:
    return [name for kind in type(holder).__mro__ for name in table.get(kind.__name__, "").split()]


@cache
def _build() -> bytes:
    """The data is in emu's own layouts, so only the same source can read it."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return source_hash(b"".join(file.read_bytes() for file in files))

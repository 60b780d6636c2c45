"""Accesses that nothing orders, and reads of threadgroup memory that nothing wrote.

Threadgroups run one after another, and within one the SIMD groups take turns from barrier to
barrier. So a clock tells all: an earlier access is unordered if it came before this threadgroup
began, or since the last barrier but before this group's turn.
"""

import numpy

from emu import Arg, Data, Instruction, IPoint, Run, Tool, jit, paragraphs, site, site_table

_READ, _WRITE, _ATOMIC, _UNWRITTEN = range(4)
_NAMES = ("read", "write", "atomic")
_SPACES = ("device", "threadgroup")
_OFFSET_BITS, _SITE_BITS = 40, 22
_WORDS = 6  # for each kind of access to a place: when with which instruction, and the thread
_MOST_GROUPS = 32


class _Shadow(jit.Record):
    """Of one buffer or of threadgroup memory, in places as small as its smallest access."""

    region: int
    shift: int
    places: jit.Array[jit.u64]
    next: "_Shadow | None"

    def fit(self, end: int, size: int) -> None:
        shift = min(self.shift, size.bit_length() - 1)
        old = numpy.asarray(self.places).reshape(-1, _WORDS).repeat(1 << self.shift - shift, 0)
        count = len(old) if end >> shift <= len(old) else max(2 * len(old), end >> shift)
        self.places, self.shift = jit.array(jit.u64, count * _WORDS), shift
        numpy.asarray(self.places)[: old.size] = old.reshape(-1)


class _Checker(jit.Record):
    shadows: _Shadow | None
    barriers: jit.Array[jit.u64]  # how many each group has reached
    threadgroup: int
    group: int
    epoch: int
    now: int
    # When each of these began.
    dispatch_at: int
    threadgroup_at: int
    epoch_at: int
    turn_at: int

    def __init__(self) -> None:
        self.barriers = jit.array(jit.u64, _MOST_GROUPS)
        self.found: dict[tuple[int, int, int], list[int]] = {}

    @jit.compiled
    def tick(self, threadgroup: int, group: int, is_barrier: int) -> None:
        self.now += 1
        if threadgroup != self.threadgroup:
            self.threadgroup, self.threadgroup_at, self.epoch = threadgroup, self.now, -1
            for other in range(_MOST_GROUPS):
                self.barriers[other] = 0
        if self.barriers[group] != self.epoch:
            self.epoch, self.epoch_at, self.group = self.barriers[group], self.now, -1
        if group != self.group:
            self.group, self.turn_at = group, self.now
        self.barriers[group] += is_barrier

    @jit.compiled
    def access(
        self, number: int, kind: int, scope: int, address: int, size: int, thread: int
    ) -> None:
        """`scope` is 0 in device memory, 1 in threadgroup memory, and 2 if it must be written."""
        region, offset = address >> _OFFSET_BITS, address & (1 << _OFFSET_BITS) - 1
        shadow = self.shadows
        while shadow is not None and shadow.region != region:
            shadow = shadow.next
        if shadow is None:
            self.add_shadow(region)
            shadow = self.shadows
        assert shadow is not None
        if size >> shadow.shift == 0 or (offset + size >> shadow.shift) * _WORDS > len(
            shadow.places
        ):
            shadow.fit(offset + size, size)
        since, is_reported = self.threadgroup_at if scope else self.dispatch_at, False
        for place in range(offset >> shadow.shift, offset + size >> shadow.shift):
            words = shadow.places[place * _WORDS : (place + 1) * _WORDS]
            last_write = max(words[2 * _WRITE], words[2 * _ATOMIC]) >> _SITE_BITS
            if scope == 2 and last_write < since and not is_reported:
                self.report(number, _UNWRITTEN, number, address, thread, thread)
                is_reported = True
            for other in range(3):
                then = words[2 * other] >> _SITE_BITS
                is_rival = (
                    since <= then < self.threadgroup_at or self.epoch_at <= then < self.turn_at
                )
                if (is_rival or then == self.now) and (other != kind or kind == _WRITE):
                    if place == offset >> shadow.shift or not is_reported:
                        earlier = words[2 * other] & (1 << _SITE_BITS) - 1
                        self.report(number, other, earlier, address, thread, words[2 * other + 1])
                    is_reported = True
                if other == kind and not is_rival:  # a rival stays one for as long as it matters
                    words[2 * kind], words[2 * kind + 1] = self.now << _SITE_BITS | number, thread

    def add_shadow(self, region: int) -> None:
        shadow = _Shadow()
        shadow.region, shadow.shift, shadow.next = region, 2, self.shadows
        shadow.places = jit.array(jit.u64, _WORDS)
        self.shadows = shadow

    def report(
        self, number: int, other: int, earlier: int, address: int, thread: int, rival: int
    ) -> None:
        self.found.setdefault((number, other, earlier), [0, address, thread, rival])[0] += 1


class Races(Tool):
    """Find a shader's unsynchronised accesses, and its reads of unwritten threadgroup memory.

    top: rows in each table of the report; 0 for all
    """

    def __init__(self, top: int = 20) -> None:
        self.top, self.checker = top, _Checker()
        self.sites: list[tuple[Instruction, int]] = []

    def on_ins(self, ins: Instruction) -> None:
        if ins.routine.image.architecture.lanes == 1:
            return
        checker, place, mask = self.checker, (Arg.THREADGROUP, Arg.SIMD_GROUP), Arg.ACTIVE_MASK
        if ins.mnemonic == "barrier":
            ins.insert_call(IPoint.BEFORE, checker.tick, *place, 1, when=mask != 0)
        elif (ins.is_load or ins.is_store) and (space := ins.details["space"]) in _SPACES:
            kind = _ATOMIC if ins.is_load and ins.is_store else _READ if ins.is_load else _WRITE
            # Metal's atomic loads are plain ones that pass the cache, and its stores are exchanges.
            needs_value = ins.is_load and " xchg," not in ins.text
            kind = _ATOMIC if "coherent" in ins.text and kind == _READ else kind
            scope = _SPACES.index(space) * (1 + needs_value)
            access = len(self.sites), kind, scope, Arg.MEM_ADDRESS, Arg.MEM_SIZE, Arg.GRID_INDEX
            once = Arg.MEM_IS_WRITE if ins.is_store else None
            ins.insert_call(IPoint.AFTER, checker.tick, *place, 0)
            ins.insert_call(IPoint.AFTER, checker.access, *access, when=once)
            self.sites.append((ins, kind))

    def on_start(self, run: Run) -> None:
        self.checker.threadgroup, self.checker.dispatch_at = -1, self.checker.now + 1

    def finish(self) -> Data:
        races, unwritten = [], []
        for (number, other, earlier), (count, address, thread, rival) in sorted(
            self.checker.found.items()
        ):
            ins, kind = self.sites[number]
            slot, offset = divmod(address, 1 << _OFFSET_BITS)
            space = ins.details["space"]
            where = {
                "space": space,
                "buffer": slot - 1 if space == "device" else None,
                "offset": offset,
            }
            entry = {**site(ins), "access": _NAMES[kind], "count": count, **where, "thread": thread}
            if other == _UNWRITTEN:
                unwritten.append(entry)
            else:
                first = {**site(self.sites[earlier][0]), "access": _NAMES[other], "thread": rival}
                races.append({**entry, "other": first})
        return {"count": len(races) + len(unwritten), "races": races, "unwritten": unwritten}

    def render(self, result: Data) -> str:
        if not result["count"]:
            return "no races, and no reads of unwritten threadgroup memory"
        races = (
            [r["count"], _memory(r), _who(r["other"]), hex(r["other"]["pc"]), _who(r), r]
            for r in result["races"]
        )
        unwritten = ([r["count"], _memory(r), _who(r), r] for r in result["unwritten"])
        return paragraphs(
            f"{len(result['races']):,} pairs of instructions race; "
            f"{len(result['unwritten']):,} read unwritten threadgroup memory",
            site_table(["times", "first place", "earlier", "at", "races with"], races, self.top),
            site_table(["times", "first place", "unwritten"], unwritten, self.top),
        )


def _memory(entry: Data) -> str:
    space = "threadgroup" if entry["buffer"] is None else f"buffer {entry['buffer']}"
    return f"{space} + {entry['offset']}"


def _who(entry: Data) -> str:
    return f"{entry['access']} by thread {entry['thread']}"

"""Doing again what the saved run's tools did to it, and keeping new tools from doing more."""

from collections.abc import Mapping, Sequence

from emu.errors import ToolError
from emu.instrument.args import Arg
from emu.instrument.context import Context
from emu.instrument.image import Instruction, Routine
from emu.instrument.probes import Call, IPoint, Place, attacher
from emu.instrument.tool import Tool
from emu.instrument.tracefile import effects
from emu.instrument.tracefile.reader import Site
from emu.replaying.journal import SavedJournal, Stream

_ON_INSTRUCTIONS = {"before": IPoint.BEFORE, "after": IPoint.AFTER, "taken": IPoint.TAKEN_BRANCH}
_ON_ROUTINES = {"entry": IPoint.BEFORE, "exit": IPoint.AFTER}


class SavedEffects:
    """A queue of effects. A tool that makes the next one takes it; a stand-in takes the rest."""

    def __init__(self, journal: SavedJournal, stream: Stream) -> None:
        self._journal, self._stream, self._sites = journal, stream, journal.saved.sites
        stream.run = journal.saved.index
        self._edits = {site[2:] for site in self._sites if site.place == "code"}
        writers = {site.tool for site in self._sites}
        self.stand_ins = {
            f"{name} (saved)": name for name in journal.saved.tools if name in writers
        }

    def among(self, tools: Mapping[str, Tool]) -> dict[str, Tool]:
        """`tools` with the stand-ins, each after all that ran before or as its tool."""
        ordered, live, position = list(tools.items()), self._journal.saved.tools, 0
        for name, writer in self.stand_ins.items():
            earlier = live[: live.index(writer) + 1]
            after = [at + 1 for at, (other, _) in enumerate(ordered) if other in earlier]
            position = max([position, *after])
            sites = [site for site in self._sites if site.tool == writer]
            ordered.insert(position, (name, _StandIn(self, sites)))
            position += 1
        return dict(ordered)

    def guard(self, call: Call, tool: str, place: Place, pc: int) -> Call:
        if tool in self.stand_ins:
            return call

        def allow(context: Context, effect: effects.Effect) -> None:
            if self._due(context, Site(tool, place.name.lower(), pc)) == effect:
                self._stream.take()
                effects.apply(context, effect)
            elif effect == ["stop"]:
                self._journal.has_left = True
                effects.apply(context, effect)
            elif not effects.changes_nothing(context, effect):
                raise ToolError(
                    f"tool {tool} would change the run ({_describe(effect)} at {pc:#x} in "
                    f"invocation {self._journal.invocation}), but a replay can only do what "
                    "was saved; use it with `emu run`"
                )

        return effects.intercept(call, allow)

    def check_edit(self, tool: str, ins: Instruction, code: bytes) -> None:
        if (ins.pc, ins.raw, code) not in self._edits:
            raise ToolError(
                f"it would change {ins!r}, but a replay can only do what was saved; "
                "use it with `emu run`"
            )

    def apply_due(self, context: Context, site: Site) -> None:
        while (effect := self._due(context, site)) is not None:
            self._stream.take()
            effects.apply(context, effect)

    def check_done(self, invocations: int) -> None:
        if (entry := self._next()) and entry[1] < invocations:
            why = f"it never came to where tool {entry[0].tool} changed the saved run"
            raise self._journal.strayed(why, entry[1])

    def _next(self) -> tuple[Site, int, list[int], effects.Effect] | None:
        match self._stream.peek() if self._sites else None:
            case None:
                return None
            case [int(site), int(invocation), int(count), list(effect), *skips]:
                if 0 <= site < len(self._sites):
                    return self._sites[site], invocation, [count, *skips], effect
        raise self._journal.malformed("a tool's change")

    def _due(self, context: Context, here: Site) -> effects.Effect | None:
        if (entry := self._next()) is None:
            return None
        site, invocation, moment, effect = entry
        now = self._journal.invocation
        if invocation < now:
            self.check_done(now)
        if invocation != now or site != here:
            return None
        return effect if moment == effects.moment(context) else None


class _StandIn(Tool):
    def __init__(self, saved: SavedEffects, sites: Sequence[Site]) -> None:
        self._saved = saved
        self._sites: dict[int, list[Site]] = {}
        for site in sites:
            self._sites.setdefault(site.pc, []).append(site)
        # Probes on routines, and after calls, need every call and return to be followed.
        if all(site.place in ("before", "taken", "code") for site in sites):
            self._emu.places = set(self._sites)

    def on_routine(self, routine: Routine) -> None:
        self._attach(routine, _ON_ROUTINES)

    def on_ins(self, ins: Instruction) -> None:
        self._attach(ins, _ON_INSTRUCTIONS)
        for site in self._sites.get(ins.pc, ()):
            if site.old == ins.raw:
                attacher().edit(ins, site.new)

    def _attach(self, holder: Instruction | Routine, points: Mapping[str, IPoint]) -> None:
        for site in self._sites.get(holder.pc, ()):
            if site.place in points:
                holder.insert_call(points[site.place], self._saved.apply_due, Arg.CONTEXT, site)


def _describe(effect: effects.Effect) -> str:
    match effect:
        case ["register", name, value]:
            return f"{name} = {value:#x}"
        case ["vector", name, _]:
            return f"a write to {name}"
        case ["memory", address, _]:
            return f"a write to {address:#x}"
    return f"a {effect[0]}"

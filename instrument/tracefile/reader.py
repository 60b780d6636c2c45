"""Reading a trace. It needs no engine, imports nothing that the trace names, and streams."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

from emu.errors import InputError, UsageError, unknown_name
from emu.instrument.tracefile.chunks import VERSION, Record, TraceCut, check_header, read_records
from emu.instrument.tracefile.events import Event, EventBatch, read_entry
from emu.instrument.tracefile.plain import count_values

# Of all that describes the runs, which stays in memory however well it was compressed.
MAX_KEPT_BYTES = 640 << 20
MAX_KEPT_VALUES = 16 << 20

_DESCRIPTIONS = frozenset(
    {"program", "start", "settings", "sites", "checks", "report", "checkpoint"}
)


class SavedProgram(NamedTuple):
    name: str
    isa: str | None
    data: bytes
    revision: int = 1  # of the rules that read `data`; 0 in a record that names none
    others: Sequence[tuple[str, bytes]] = ()  # the name and data of each file loaded beside it


class Site(NamedTuple):
    """A probe through which a tool changed the run, or the "code" that it changed."""

    tool: str
    place: str
    pc: int
    old: bytes = b""
    new: bytes = b""


class Checkpoint(NamedTuple):
    """The next `changes` record stands for the invocations from `first` up to `end`."""

    first: int
    end: int
    run: int
    record: Record


class SavedRun:
    """One session: for `emu run`, one program with its tools."""

    def __init__(self, index: int, program: SavedProgram, tools: list[str]) -> None:
        self.index, self.program, self.tools = index, program, tools
        self.settings: dict[str, Any] | None = None
        self.sites: list[Site] = []
        self.checkpoints: list[Checkpoint] = []
        self.invocations = 0  # how many a replay can check
        self.report: dict[str, Any] | None = None  # what `emu run --json` printed
        self.rendered: dict[str, str] = {}
        self.status: int | None = None
        self.complete = False


class _Contents(NamedTuple):
    runs: list[SavedRun]
    sizes: Counter[str]
    cut: TraceCut | None


def open_trace(path: str | os.PathLike[str]) -> "TraceReader":
    """Open a file that `emu run -o` or `Session(trace=...)` wrote."""
    return TraceReader(os.fspath(path))


class TraceReader:
    """Iterating gives the events. Each pass opens the file anew, so there is nothing to close."""

    def __init__(self, path: str) -> None:
        check_header(path)
        self.path, self._checks_all = path, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.events()

    @property
    def runs(self) -> list[SavedRun]:
        return self._contents.runs

    @property
    def reports(self) -> list[dict[str, Any]]:
        """What `emu run --json` printed for each run that lasted to its report."""
        return [run.report for run in self.runs if run.report is not None]

    @property
    def complete(self) -> bool:
        return self._contents.cut is None

    def skim(self) -> None:
        """Check a large chunk only when it is read, and not all of them beforehand."""
        self._checks_all = False

    def check_complete(self) -> None:
        """Raise TraceCut, which says where the trace ends, if it is cut short."""
        if self._contents.cut:
            raise self._contents.cut

    def select_runs(self, program: str | None, only: int | None = None) -> list[SavedRun]:
        """Those of one program, and those that have the invocation `only`."""
        runs = self.runs
        if program is not None:
            names = [run.report["program"] if run.report else None for run in runs]
            if program not in names:
                self.check_complete()
                raise UsageError(unknown_name("saved program", program, filter(None, names)))
            runs = [run for run, name in zip(runs, names, strict=True) if name == program]
        if only is not None:
            most = max((run.invocations for run in runs), default=0)
            if not 0 <= only < most:
                held = f"invocations 0 to {most - 1}" if most else "no whole invocation"
                raise UsageError(f"there is no invocation {only}: {self.path} holds {held}")
            runs = [run for run in runs if only < run.invocations]
        return runs

    def events(self, tool: str | None = None, kind: str | None = None) -> Iterator[dict[str, Any]]:
        """Each event, with `tool`, `kind` and its fields. A cut trace ends in TraceCut."""
        for _, item in self.batches(tool, kind):
            yield from item.events()

    def batches(
        self, tool: str | None = None, kind: str | None = None
    ) -> Iterator[tuple[int, Event | EventBatch]]:
        """Like `events`, but with the run's index, and with what `emit_rows` gave kept whole."""
        try:
            for run, record in self.records("events"):
                for entry in record.entries():
                    if (item := read_entry(entry)) is None:
                        raise record.malformed()
                    if tool in (None, item.tool) and kind in (None, item.kind):
                        yield run, item
        except TraceCut:
            self.check_complete()
            raise

    def records(
        self, type: str, *, check_all: bool = True, after: Checkpoint | None = None
    ) -> Iterator[tuple[int, Record]]:
        """The records of one type, each with the index of its run."""
        run, start = (after.run, after.record) if after else (-1, None)
        for record in read_records(self.path, (type,), check_all=check_all, after=start):
            run += record.type == "start"
            if record.type == type:
                if run < 0:
                    raise record.malformed()
                yield run, record

    def info(self) -> dict[str, Any]:
        """What `emu trace info --json` prints."""
        runs, sizes, cut = self._contents
        counts: list[dict[str, Counter[str]]] = [{} for _ in runs]
        try:
            for run, item in self.batches():
                if run < len(runs):  # the file may still be growing
                    counts[run].setdefault(item.tool, Counter())[item.kind] += item.size
        except TraceCut:
            pass
        return {
            "version": VERSION,
            "complete": cut is None,
            "bytes": os.path.getsize(self.path),
            "bytes_by_type": dict(sizes),
            "events": sum(kinds.total() for tools in counts for kinds in tools.values()),
            "runs": [_describe(run, events) for run, events in zip(runs, counts, strict=True)],
        }

    @cached_property
    def _contents(self) -> _Contents:
        """One pass that checks the chunks, and keeps all but the streams."""
        scan, cut = _Scan(), None
        try:
            for record in read_records(self.path, _DESCRIPTIONS, check_all=self._checks_all):
                scan.take(record)
        except TraceCut as error:
            cut = TraceCut(f"{error}{scan.position()}")
        return _Contents(scan.runs, scan.sizes, cut)


def _describe(run: SavedRun, events: dict[str, Counter[str]]) -> dict[str, Any]:
    report = run.report or {}
    return {
        "file": run.program.name,
        "isa": run.program.isa,
        "program": report.get("program"),
        "invocations": report.get("invocations", run.invocations),
        "fault": report.get("fault"),
        "status": run.status,
        "tools": run.tools,
        "changed_by": list(dict.fromkeys(site.tool for site in run.sites)),
        "events": {tool: dict(kinds) for tool, kinds in events.items()},
    }


class _Scan:
    def __init__(self) -> None:
        self.runs: list[SavedRun] = []
        self.sizes: Counter[str] = Counter()
        self._program: SavedProgram | None = None
        self._settings: dict[str, Any] | None = None
        self._kept_bytes = self._kept_values = 0

    def take(self, record: Record) -> None:
        self.sizes[record.type] += record.size
        if record.type not in _DESCRIPTIONS:
            return
        run = self.runs[-1] if self.runs else None
        value = record.value()
        if record.type != "checks":
            self._charge(record)
        match record.type, value:
            case "program", {"name": str(name), "isa": str() | None as isa, "data": bytes(data)}:
                if not _are_files(others := value.get("others", [])):
                    raise record.malformed()
                self._program = SavedProgram(name, isa, data, value.get("revision", 0), others)
            case "start", {"tools": list(tools)} if self._program and _all_text(tools):
                self.runs.append(SavedRun(len(self.runs), self._program, tools))
                self.runs[-1].settings = self._settings
            case "settings", dict(settings) if run and _all_text(settings):
                run.settings = self._settings = settings
            case "sites", list(sites) if run and all(_is_site(site, run) for site in sites):
                run.sites += (Site(*site) for site in sites)
            case "checks", [*_, [int(invocations), *_]] if run:
                run.invocations = invocations
            case "checkpoint", {"first": int(first), "end": int(end)} if run:
                run.checkpoints.append(Checkpoint(first, end, run.index, record))
            case "report", {
                "report": report,
                "rendered": dict(rendered),
                "status": int(status),
                "complete": bool(complete),
            } if run and _is_report(report) and _all_text([*rendered, *rendered.values()]):
                run.report, run.rendered = report, rendered
                run.status, run.complete = status & 0xFF, complete
            case _:
                raise record.malformed()

    def _charge(self, record: Record) -> None:
        self._kept_bytes += len(record.data)
        self._kept_values += count_values(record.data, MAX_KEPT_VALUES - self._kept_values)
        if self._kept_bytes > MAX_KEPT_BYTES or self._kept_values > MAX_KEPT_VALUES:
            raise InputError(
                f"{record.path}: its programs, settings and reports are past the limit of "
                f"{MAX_KEPT_BYTES >> 20} MiB or {MAX_KEPT_VALUES:,} values"
            )

    def position(self) -> str:
        if not self.runs:
            return ", before its first run"
        run = self.runs[-1]
        which = f" of run {len(self.runs)}" if run.index else ""
        count = f"{run.invocations:,} whole invocation{'' if run.invocations == 1 else 's'}"
        return f", after {count}{which}"


def _are_files(files: Any) -> bool:
    return isinstance(files, list) and all(
        isinstance(file, list) and list(map(type, file)) == [str, bytes] for file in files
    )


def _all_text(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


def _is_site(site: Any, run: SavedRun) -> bool:
    match site:
        case [str(tool), "before" | "after" | "taken" | "entry" | "exit", int()]:
            return tool in run.tools
        case [str(tool), "code", int(), bytes(), bytes()]:
            return tool in run.tools
    return False


def _is_report(report: Any) -> bool:
    match report:
        case {
            "program": str() | None,
            "invocations": int(),
            "returns": dict(returns),
            "fault": str() | None,
            "tools": dict(),
        }:
            return (
                _all_text(returns)
                and all(isinstance(count, int) for count in returns.values())
                and isinstance(report.get("notes", []), list)
                and isinstance(report.get("return_names", {}), dict)
            )
    return False

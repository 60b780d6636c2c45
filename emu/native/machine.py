"""A Linux program under tools. Each run is a new process."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from emu.errors import Fault, InputError, UsageError, naming
from emu.files import StrPath
from emu.instrument.guest import Guide, Host, Machine
from emu.instrument.inspector import Inspector
from emu.instrument.journal import INTERRUPTIONS
from emu.instrument.runs import Run
from emu.instrument.steps import Step
from emu.native.arch.x86_64.borrowing.host import host_can_lend
from emu.native.engine.engine import Stopped
from emu.native.engine.images import FileImage, Shelf
from emu.native.linux.state.descriptors import Descriptors
from emu.native.linux.state.layout import Layout
from emu.native.linux.state.outside import Outside
from emu.native.linux.state.startup import Loaded
from emu.native.linux.system import Rules, Settings, System
from emu.native.streams import descriptors
from emu.native.surface import Stream

if TYPE_CHECKING:
    from emu.native.engine.keeping import Keeper
    from emu.native.linux.checkpoints import Checkpoint

_INHERITED = ("HOME", "LANG", "LANGUAGE", "PATH", "TERM", "TZ")  # and LC_*
_REVISION = 2


class RunProcess(Step, do="run"):
    arguments: list[bytes]
    environment: list[bytes]
    revision: int = 0  # of the guest, which release 0.1.0 did not name
    borrows: bool = False  # the host's processor ran some x86-64 instructions

    @property
    def invocations(self) -> int:
        return 1


class _Snapshot(NamedTuple):
    exit_status: int | None
    notes: list[str]
    unknown: Counter[str]
    outside: Any
    resting: "tuple[System, Checkpoint] | None"  # if it was taken within a run


class NativeMachine(Machine):
    step_types = (RunProcess,)

    def __init__(
        self,
        image: FileImage,
        script: Sequence[bytes],
        host: Host,
        env: Mapping[str, str] | Iterable[str] = (),
        sysroot: StrPath | None = None,
        seed: int | None = None,
        max_instructions: int | None = None,
    ) -> None:
        super().__init__(host)
        if not isinstance(seed, int | None) or not isinstance(max_instructions, int | None):
            raise UsageError("seed and max_instructions must be integers")
        if max_instructions is not None and max_instructions < 1:
            raise UsageError("max_instructions must be at least 1")
        if sysroot is not None and not os.path.isdir(sysroot):
            raise UsageError(f"{os.fspath(sysroot)}: the sysroot is not a folder")
        self.settings = {"seed": seed, "max_instructions": max_instructions}
        self._image, self._environment = image, _environment(env)
        root = os.fsencode(os.path.realpath(sysroot)) if sysroot else b""
        self._settings = Settings(root, seed, max_instructions)
        self._script, self._passes_all = script, False
        self._streams: list[int | None] = []
        self._unknown: Counter[str] = Counter()
        self._system: System | None = None  # that is running
        self._resting: tuple[System, Checkpoint] | None = None  # what the next run goes on from
        self._guide: Guide | None = None
        self._keeper: Keeper | None = None
        self._outside = Outside(host.journal)
        self._shelf = Shelf(host.instrumentation)
        if not host.journal.replaying:  # a saved step says where the program goes
            with naming(image.name):
                base = Layout().program_base(image.file)
            self._shelf.image(image.name, image.instruction_set, image.file, base, is_main=True)

    def run(
        self,
        entry_point: str,
        args: Iterable[StrPath | bytes] = (),
        stdin: Stream | bytes | str = None,
        stdout: Stream = None,
        stderr: Stream = None,
        argv0: StrPath | None = None,
        **others: Any,
    ) -> Run:
        """The run's value is the exit status.

        A stream is an open file or its descriptor, and `stdin` may be the input itself; by default
        the guest shares emu's.
        `argv0` is the name that the program is called by; by default, its path.
        """
        if others:
            raise UsageError(f"{next(iter(others))} does not apply to a Linux program")
        if isinstance(args, str | bytes):
            raise UsageError(f"args is a list of arguments, such as [{args!r}]")
        name = self._image.name
        if not self._image.file.entry:
            raise UsageError(
                f"{name}: is a library with no entry point; run a program that loads it"
            )
        arguments = [*(self._script or [os.fsencode(argv0 or name)]), *map(os.fsencode, args)]
        step = RunProcess(
            arguments=arguments,
            environment=self._environment,
            revision=_REVISION,
            borrows=host_can_lend(),
        )
        with descriptors(stdin, stdout, stderr) as self._streams:
            run: Run = self.do(step)
        return run

    def run_job(self, entry_point: str, **flags: Any) -> None:
        """A shell's other descriptors are the program's too, as in `diff <(a) <(b)`."""
        self._passes_all = True
        self.run(entry_point, **flags)

    def perform(self, step: Step) -> Run:
        assert isinstance(step, RunProcess)
        for key in ("arguments", "environment"):
            if any(b"\0" in text for text in getattr(step, key)):
                raise InputError(f"a process's {key} must be text with no NUL in it")
        if not step.arguments:
            raise InputError("a process needs its own name as an argument")
        tools, image = self.host.instrumentation, self._image
        run = Run(tools.invocations, os.path.basename(image.name))
        if step.borrows and image.file.isa == "x86-64" and not host_can_lend():
            raise InputError("this process ran on an x86-64-v3 machine; replay it on one")
        rules = _rules(step.revision)._replace(borrows=step.borrows)
        resting, self._resting = self._resting, None
        parts = self.host, self._shelf, self._outside, self._settings
        system = resting[0] if resting else System(*parts, rules, self._guide, self._keeper)
        with self._running(system):
            if resting:
                system.restore(resting[1])
            else:
                program = Loaded(os.fsencode(image.name), image.file)
                table = Descriptors(self._streams, self._passes_all)
                system.load(program, step.arguments, step.environment, table)
            tools.start(run)
            try:
                run.value = self.exit_status = system.run()
            except Stopped:
                run.stopped = True
            except Fault as fault:
                run.fault = fault
            except (*INTERRUPTIONS, InputError):  # or a saved answer is damaged
                run.stopped = True
                self._end(run, system)
                raise
            self._end(run, system)
        if run.fault:
            raise run.fault
        return run

    def summary(self) -> dict[str, Any]:
        return {"unknown_syscalls": dict(self._unknown)} if self._unknown else {}

    def inspector(self) -> Inspector:
        from emu.native.inspector import LinuxInspector

        return LinuxInspector(lambda: self._system.threads if self._system else {})

    def follow(self, guide: Guide) -> bool:
        unwatched = self.host.instrumentation.unwatched
        pins = unwatched is not None and unwatched.places is None
        from emu.native.engine.keeping import Keeper

        self._guide, self._keeper = guide, Keeper(guide.most_bytes, guide.footprint, pins)
        return True

    def is_over_limit(self) -> bool:
        return self._keeper is not None and self._keeper.is_over_limit()

    def snapshot(self) -> _Snapshot:
        """No process outlives its run, and the host's files are not the machine's to put back."""
        saved = self._outside.snapshot()
        resting = (self._system, self._system.checkpoint()) if self._system else None
        return _Snapshot(self.exit_status, list(self.notes), self._unknown.copy(), saved, resting)

    def restore(self, snapshot: _Snapshot) -> None:
        self.exit_status, self.notes[:] = snapshot.exit_status, snapshot.notes
        self._unknown, self._resting = snapshot.unknown.copy(), snapshot.resting
        self._outside.restore(snapshot.outside)

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()

    @contextmanager
    def _running(self, system: System) -> Iterator[None]:
        self._system = system
        try:
            yield
        finally:
            self._system = None
            system.close()

    def _end(self, run: Run, system: System) -> None:
        system.end_threads()
        run.instructions = system.instructions
        self._unknown.update(system.unknown_calls)
        self.notes += (note for note in system.notes if note not in self.notes)
        self.host.instrumentation.end(run)


def _rules(revision: int) -> Rules:
    if revision == 0:
        from emu.native.linux.first_release import RULES

        return RULES
    if revision not in (1, _REVISION):
        raise InputError("a later release of emu ran this process; replay it with that one")
    return Rules(judges_addresses=revision > 1)


def _environment(additions: Mapping[str, str] | Iterable[str]) -> list[bytes]:
    """A few of emu's own variables, and each addition: NAME=VALUE, or a NAME to pass on."""
    variables = {k: v for k, v in os.environ.items() if k in _INHERITED or k.startswith("LC_")}
    if isinstance(additions, Mapping):
        additions = [f"{name}={value}" for name, value in additions.items()]
    for addition in [additions] if isinstance(additions, str) else additions:
        name, equals, value = addition.partition("=")
        if not name or not (equals or name in os.environ):
            raise UsageError(
                f"--env {addition}: give NAME=VALUE, or the name of a variable that is set"
            )
        variables[name] = value if equals else os.environ[name]
    return [os.fsencode(f"{name}={value}") for name, value in sorted(variables.items())]

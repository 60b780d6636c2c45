"""A Linux program under tools. Each run is a new process."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import IO, TYPE_CHECKING, Any

from emu.errors import Fault, InputError, UsageError, naming
from emu.files import StrPath
from emu.instrument.guest import Host, Machine
from emu.instrument.journal import Step, step_field
from emu.instrument.runs import Run
from emu.native import startup
from emu.native.context import Stopped
from emu.native.images import Images
from emu.native.outside import Outside
from emu.native.process import Launch, Process
from emu.native.syscalls.base import Exited

if TYPE_CHECKING:
    from emu.native.program import NativeProgram

_INHERITED = ("HOME", "LANG", "LANGUAGE", "PATH", "TERM", "TZ")  # and LC_*

Stream = IO[Any] | int | None


class NativeMachine(Machine):
    def __init__(
        self,
        program: NativeProgram,
        host: Host,
        env: Mapping[str, str] | Iterable[str] = (),
        sysroot: StrPath | None = None,
        seed: int = 0,
        max_instructions: int | None = None,
    ) -> None:
        super().__init__(host)
        if not isinstance(seed, int) or not isinstance(max_instructions, int | None):
            raise UsageError("seed and max_instructions must be integers")
        if max_instructions is not None and max_instructions < 1:
            raise UsageError("max_instructions must be at least 1")
        if sysroot is not None and not os.path.isdir(sysroot):
            raise UsageError(f"{os.fspath(sysroot)}: the sysroot is not a folder")
        self.settings = {"seed": seed, "max_instructions": max_instructions}
        self._program, self._environment = program, _environment(env)
        self._sysroot = os.fsencode(os.path.realpath(sysroot)) if sysroot else b""
        self._streams: list[int | None] = []
        self._unknown: Counter[str] = Counter()
        self._outside = Outside(host.journal)
        self._images = Images(program.instruction_set, host.instrumentation)
        with naming(program.image.name):
            base = startup.main_base(program.file)
        self._images.add_file(program.image.name, program.file, base, is_main=True)

    def run(
        self,
        entry_point: str,
        args: Iterable[StrPath | bytes] = (),
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        argv0: StrPath | None = None,
        **others: Any,
    ) -> Run:
        """The run's value is the exit status.

        A stream is an open file or its descriptor; by default the guest shares emu's.
        `argv0` is the name that the program is called by; by default, its path.
        """
        if others:
            raise UsageError(f"{next(iter(others))} does not apply to {self._program.kind}")
        if isinstance(args, str | bytes):
            raise UsageError(f"args is a list of arguments, such as [{args!r}]")
        name = self._program.image.name
        if not self._program.file.entry:
            raise UsageError(
                f"{name}: is a library with no entry point; run a program that loads it"
            )
        self._streams = [
            s if isinstance(s, int | None) else s.fileno() for s in (stdin, stdout, stderr)
        ]
        step = {
            "do": "run",
            "arguments": [os.fsencode(argument) for argument in (argv0 or name, *args)],
            "environment": self._environment,
        }
        run: Run = self.do(step)
        return run

    def perform(self, step: Step) -> Run:
        if step.get("do") != "run":
            raise InputError(f"a Linux program has no step {step.get('do')!r}")
        arguments, environment = _texts(step, "arguments"), _texts(step, "environment")
        if not arguments:
            raise InputError("a process needs its own name as an argument")
        tools = self.host.instrumentation
        run = Run(tools.invocations, self._program.entry_points[0])
        launch = Launch(arguments, environment, self._sysroot, self._streams, **self.settings)
        with closing(
            Process(self._program, self.host, self._images, self._outside, launch)
        ) as process:
            process.load()
            tools.start(run)
            try:
                process.run()
            except Exited as exited:
                run.value = self.exit_status = exited.status
            except Stopped:
                run.stopped = True
            except Fault as fault:
                run.fault = fault
            except (KeyboardInterrupt, InputError):  # Ctrl-C, or a trace that ends early
                run.stopped = True
                self._end(run, process)
                raise
            self._end(run, process)
        if run.fault:
            raise run.fault
        return run

    def summary(self) -> dict[str, Any]:
        return {"unknown_syscalls": dict(self._unknown)} if self._unknown else {}

    def _end(self, run: Run, process: Process) -> None:
        run.instructions = process.engine.instructions
        self._unknown.update(process.unknown_calls)
        self.notes += (note for note in process.notes if note not in self.notes)
        process.engine.close_routines()
        self.host.instrumentation.end(run)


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


def _texts(step: Step, key: str) -> list[bytes]:
    texts: list[bytes] = step_field(step, key, list)
    if not all(isinstance(text, bytes) and b"\0" not in text for text in texts):
        raise InputError(f"a process's {key} must be text with no NUL in it")
    return texts

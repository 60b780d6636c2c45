"""`emu run`."""

import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

import click

from emu import files, guests
from emu.cli import options
from emu.cli.gates import Gates, gate_option
from emu.cli.progress import Progress
from emu.cli.reporting import check_outputs, event_printer, print_session
from emu.errors import CutShort, Fault, UsageError
from emu.instrument.guest import Program
from emu.instrument.options import ARGUMENTS, CALLED_AS, READER
from emu.session import Session
from emu.terminal import printable
from emu.toolbox import split_spec


@click.command("run")
@click.argument("file", type=click.Path())
@click.argument(ARGUMENTS.name, nargs=-1)
@options.tools
@options.trace
@click.option(
    "--prog",
    metavar="NAME",
    help="Function or section; default: each in turn.",
    shell_complete=options.completing(options.programs_of_file),
    **options.ONCE,
)
@options.isa
@options.of_guests
@options.engine
@options.events
@options.json
@options.report
@gate_option
def command(
    file: str,
    tools: tuple[str, ...],
    output: str | None,
    prog: str | None,
    isa: str | None,
    engine: str,
    events: bool,
    as_json: bool,
    report: str | None,
    gates: Gates,
    **guest_flags: Any,
) -> int:
    """Run a program under tools.

    \b
    Examples:
      emu run -t inscount firewall.o --pcap traffic.pcap
      emu run -t taken.py:top=3 firewall.o --prog filter --packet "02 00 00 ..."
      emu run -t itrace -o run.trace firewall.o --pcap traffic.pcap
      emu run root.o balancer.o --maps chain.json --pcap traffic.pcap
      emu run -t reglife --isa m4 shader.bin
      emu run -t inscount -- /bin/ls -l
    """
    flags = {name: value for name, value in guest_flags.items() if value not in (None, ())}
    typed, file = file, _on_path(file)
    program = guests.load(file, isa)
    others = () if ARGUMENTS in program.options else flags.pop(ARGUMENTS.name, ())
    for word in others:
        if not os.path.exists(word):
            raise UsageError(
                f"unexpected argument {word!r}: it is no file, and {program.kind} takes none"
            )
    program = guests.load_together([program, *others], isa)
    if CALLED_AS in program.options:
        flags[CALLED_AS.name] = typed
    if READER in program.options:
        flags[READER.name] = True
    entry_points = _entry_points(program, prog, flags)
    inputs = [
        file,
        *others,
        *_paths(program, flags, "input"),
        *(split_spec(tool)[0] for tool in tools),
    ]
    outputs = [report, output, *_paths(program, flags, "output")]
    settings = {name: flags.pop(name) for name in program.setting_names & flags.keys()}

    with ExitStack() as stack:
        stack.enter_context(files.protecting(inputs))
        check_outputs(outputs)
        stack.enter_context(files.reserving(report))
        console = sys.stderr if program.owns_standard_streams else sys.stdout
        out = (
            stack.enter_context(files.open_output(report, private=output is not None))
            if report
            else console
        )
        trace = None
        if output is not None:
            from emu.recording.file import TraceFile

            trace = stack.enter_context(TraceFile(output))
        progress = Progress(shares_output=events or program.owns_standard_streams)
        settings |= {"on_event": event_printer(console) if events else None, "progress": progress}
        status, cut = 0, None
        for entry_point in entry_points:
            session = Session(program, tools, engine, trace=trace, **settings)
            with (
                session,
                suppress(Fault, CutShort, KeyboardInterrupt),
                progress.showing(entry_point),
            ):
                session.run_job(entry_point, **flags)
            if trace and entry_point == entry_points[-1]:
                # First, since whoever reads the report may not stay for all of it.
                trace.close(session.cut_short)
            print_session(session, out, as_json)
            gates.check(session.report())
            if session.interrupted:
                if trace:
                    print(printable(f"emu: {trace.cut_note}"), file=sys.stderr)
                return session.status
            status, cut = status or session.status, cut or session.cut_short
        if cut:
            raise cut
    return gates.status(status)


def _on_path(file: str) -> str:
    """A bare name that is no file here may be a command, as in `emu run -- ls`."""
    if os.path.exists(file) or os.sep in file:
        return file
    import shutil

    return shutil.which(file) or file


def _paths(program: Program, flags: dict[str, Any], kind: str) -> list[str]:
    given = [option for option in program.options if option.value == kind and option.name in flags]
    return [path for option in given for path in option.paths(flags[option.name])]


def _entry_points(program: Program, name: str | None, flags: dict[str, Any]) -> list[str]:
    if name is not None or len(program.entry_points) < 2:
        return [program.find_entry_point(name)]
    advice = f"serves one program; choose with --prog: {', '.join(program.entry_points)}"
    for option in (option for option in program.options if option.name in flags):
        if option.value == "output":
            raise UsageError(f"{option.flag} {advice}")
        path = flags[option.name]
        if option.is_stream and (
            path == "-" or (os.path.exists(path) and not os.path.isfile(path))
        ):
            raise UsageError(f"{option.flag} {'-' if path == '-' else 'from a pipe'} {advice}")
    # One that will end the run with an error stops none of the others.
    return sorted(program.entry_points, key=lambda name: not program.can_start(name, flags))

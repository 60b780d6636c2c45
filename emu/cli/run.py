"""`emu run`."""

import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

import click

from emu import files, guests
from emu.cli import options
from emu.cli.main import INTERRUPTED
from emu.cli.progress import Progress
from emu.cli.reporting import check_outputs, event_printer, print_session
from emu.errors import Fault, UsageError
from emu.instrument.guest import Program
from emu.session import Session
from emu.terminal import printable
from emu.toolbox import split_spec

_INPUT_FILES = ("pcap", "mem", "btf")
_OUTPUT_FILES = ("maps_out", "results", "pcap_out")


@click.command("run")
@click.argument("file", type=click.Path())
@click.argument("args", nargs=-1)
@options.tools
@click.option(
    "-o", "--output", metavar="TRACE", type=click.Path(), help="Save a trace; .zst packs it."
)
@click.option(
    "--prog",
    metavar="NAME",
    help="Function or section; default: each in turn.",
    shell_complete=options.completing(options.programs_of_file),
    **options.ONCE,
)
@click.option("--type", metavar="TYPE", help="Program type, where the object does not tell.")
@options.isa
@click.option("--packet", metavar="HEX", help="One input packet.", **options.ONCE)
@click.option(
    "--pcap", type=click.Path(), help="Input packets; - reads standard input.", **options.ONCE
)
@click.option(
    "--mem",
    type=click.Path(),
    help="Input memory: r1 for raw code, else the context.",
    **options.ONCE,
)
@click.option("--ctx", multiple=True, metavar="FIELD=VALUE", help="Set a context field.")
@click.option("--repeat", type=options.Number(1), help="Run each input N times.")
@click.option("--maps", multiple=True, type=click.Path(), help="Start state of the maps, as JSON.")
@click.option("--set", multiple=True, metavar="GLOBAL=VALUE", help="Set a global variable.")
@click.option("--mock", multiple=True, metavar="HELPER=VALUE", help="Fix a helper's result.")
@click.option("--btf", type=click.Path(), help="Kernel types for CO-RE, raw or ELF.")
@click.option("--seed", type=options.Number(0), help="Seed of the guest's random numbers.")
@click.option("--maps-out", type=click.Path(), help="Write the maps' end state.")
@click.option("--results", type=click.Path(), help="Write each input's return value and packet.")
@click.option("--pcap-out", type=click.Path(), help="Write the output packets.")
@click.option("--show-maps", is_flag=True, default=None, help="Report maps and globals by field.")
@click.option("--loop-trips", type=options.Number(1), help="Rounds of each shader loop; default 2.")
@click.option("--sysroot", type=click.Path(), help="Where a foreign program's libraries are.")
@click.option(
    "--env", multiple=True, metavar="NAME[=VALUE]", help="Add to a process's environment."
)
@options.engine
@click.option("--max-instructions", type=options.Number(1), help="Budget for one invocation.")
@options.events
@options.json
@options.report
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
    **guest_flags: Any,
) -> int:
    """Run a program under tools.

    \b
    Examples:
      emu run -t inscount firewall.o --pcap traffic.pcap
      emu run -t taken.py:top=3 firewall.o --prog filter --packet "02 00 00 ..."
      emu run -t itrace -o run.trace firewall.o --pcap traffic.pcap
      emu run -t reglife --isa m4 shader.bin
      emu run -t inscount -- /bin/ls -l
    """
    flags = {name: value for name, value in guest_flags.items() if value not in (None, ())}
    typed, file = file, _on_path(file)
    program = guests.load(file, isa)
    settings = {name: flags.pop(name) for name in program.setting_names & flags.keys()}
    if "args" in flags and "args" not in program.job_names:
        raise UsageError(f"unexpected argument {flags['args'][0]!r}: {program.kind} takes none")
    if "argv0" in program.job_names:
        flags["argv0"] = typed
    entry_points = _entry_points(program, prog, flags)
    inputs = [file, *guest_flags["maps"], *(split_spec(tool)[0] for tool in tools)]
    inputs += filter(None, map(guest_flags.get, _INPUT_FILES))

    with ExitStack() as stack:
        stack.enter_context(files.protecting(inputs))
        check_outputs([report, output, *map(flags.get, _OUTPUT_FILES)])
        console = sys.stderr if program.owns_standard_streams else sys.stdout
        out = stack.enter_context(files.open_output(report)) if report else console
        trace = None
        if output is not None:
            from emu.recording.file import TraceFile

            trace = stack.enter_context(TraceFile(output, private=program.owns_standard_streams))
        progress = Progress(shares_output=events or program.owns_standard_streams)
        settings |= {"on_event": event_printer(console) if events else None, "progress": progress}
        status = 0
        for entry_point in entry_points:
            session = Session(program, tools, engine, trace=trace, **settings)
            with session, suppress(Fault, KeyboardInterrupt), progress.showing(entry_point):
                session.run_job(entry_point, **flags)
            if trace and entry_point == entry_points[-1]:
                trace.close()  # first, since whoever reads the report may not stay for all of it
            print_session(session, out, as_json)
            if session.interrupted:
                if trace:
                    print(printable(f"emu: {trace.cut_note}"), file=sys.stderr)
                return INTERRUPTED
            status = status or session.status
    return status


def _on_path(file: str) -> str:
    """A bare name that is no file here may be a command, as in `emu run -- ls`."""
    if os.path.exists(file) or os.sep in file:
        return file
    import shutil

    return shutil.which(file) or file


def _entry_points(program: Program, name: str | None, flags: dict[str, Any]) -> list[str]:
    if name is not None or len(program.entry_points) < 2:
        return [program.find_entry_point(name)]
    single_use = [flag for flag in _OUTPUT_FILES if flag in flags]
    if "pcap" in flags and os.path.exists(flags["pcap"]) and not os.path.isfile(flags["pcap"]):
        single_use.append("pcap from a pipe")
    if flags.get("pcap") == "-":
        single_use.append("pcap -")
    if single_use:
        raise UsageError(
            f"--{single_use[0].replace('_', '-')} serves one program; "
            f"choose with --prog: {', '.join(program.entry_points)}"
        )
    return list(program.entry_points)

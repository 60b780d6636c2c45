"""`emu report`."""

import os
import sys

import click

from emu import files
from emu.cli.progress import Progress
from emu.cli.viewing import collecting
from emu.errors import InputError
from emu.instrument.tracefile.reader import open_trace
from emu.views.text import one_line


@click.command("report")
@click.argument("trace", type=click.Path())
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    default="report.html",
    show_default=True,
    help="The file to write; - for standard output.",
)
@click.option("--prog", metavar="NAME", help="One program's run; default: all of them.")
@click.option(
    "--source",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    help="Put the program's whole source files in the report, from this folder alone.",
)
@click.option("--quick", is_flag=True, help="Leave out dead writes and lifetimes, for a long run.")
def command(trace: str, output: str, prog: str | None, source: str | None, quick: bool) -> None:
    """Replay a trace and write one HTML file about it, which opens offline.

    \b
    Examples:
      emu run -o run.trace firewall.o --pcap traffic.pcap
      emu report run.trace -o report.html
      emu report run.trace --source src --prog filter
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy starts threads that only spin
    from emu.report.chapter import Chapter
    from emu.report.measuring import measure
    from emu.report.page import write_page
    from emu.views.sources import Sources

    reader, sources, progress = open_trace(trace), Sources(source), Progress()
    with files.protecting([trace]):
        files.check_output(output)
    runs = len(reader.select_runs(prog))
    # One run leaves little garbage until it is over.
    with progress.showing(trace), collecting(runs > 1):
        measured = measure(reader, prog, not quick, progress)
        chapters = [Chapter(run, sources, reader) for run in measured]
    if not chapters:
        reader.check_complete()
        raise InputError(f"{trace}: holds no run")
    texts = sources.finish()
    cut = [] if reader.complete else ["the trace is cut short; this report is partial"]
    notes = cut + sources.notes
    if output == "-":
        write_page(sys.stdout, trace, chapters, texts, notes)
    else:
        with files.protecting(sources.read), files.open_output(output, private=True) as out:
            write_page(out, trace, chapters, texts, notes)
        print(one_line(f"wrote {output}"))
    for note in sources.notes:
        print(f"emu: {note}", file=sys.stderr)
    reader.check_complete()

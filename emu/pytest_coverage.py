"""`--emu-cov`: the coverage of every session that a pytest run starts."""

import functools
import weakref
from typing import Any

import pytest

from emu.errors import Error
from emu.files import check_output, open_output
from emu.instrument.results import Data
from emu.instrument.table import table
from emu.replaying.session import Replay
from emu.session import Session
from emu.terminal import printable
from emu.toolbox import listed_tools
from emu.tools.coverage import Coverage, merge, write_lcov

_FROM_WORKER = "emu_coverage"
_MOST_LINES = 12
_HEADINGS = ("file", "%", "lines", "functions", "branches", "never ran", "partial")


class _Covering(Coverage):
    """Hands in its result once: when its session finishes, or is dropped, or outlasts the tests."""

    def __init__(self, results: list[Data]) -> None:
        super().__init__()
        self._results: list[Data] | None = results

    def finish(self) -> Data:
        if (results := self._results) is not None:
            self._results = None
            results.append({"files": super().finish()["files"]})
        return {}


class Measurement:
    def __init__(self, config: pytest.Config, name: str | None, least: float | None) -> None:
        self._config, self._name, self._least = config, name, least
        self._path = config.invocation_params.dir / name if name else None
        self._merged = merge([])
        self._results: list[Data] = []
        self._endings: list[weakref.finalize[[], Session]] = []
        try:
            if self._path:
                check_output(self._path)
        except Error as error:
            raise pytest.UsageError(f"--emu-cov: {error}") from None
        self._watch_sessions()

    def _watch_sessions(self) -> None:
        start, patch = Session.__init__, pytest.MonkeyPatch()

        @functools.wraps(start)
        def covered(session: Session, source: Any, tools: Any = (), *args: Any, **kw: Any) -> None:
            if isinstance(session, Replay):  # it repeats what has been counted
                return start(session, source, tools, *args, **kw)
            self._gather()
            tool = _Covering(self._results)
            start(session, source, [*listed_tools(tools), tool], *args, **kw)
            session.tools = {name: each for name, each in session.tools.items() if each is not tool}
            self._endings.append(weakref.finalize(session, tool.finish))

        patch.setattr(Session, "__init__", covered)
        self._config.add_cleanup(patch.undo)

    def _gather(self) -> None:
        if count := len(self._results):  # the collector may add another meanwhile
            self._merged = merge([self._merged, *self._results[:count]])
            del self._results[:count]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if result := getattr(node, "workeroutput", {}).get(_FROM_WORKER):
            self._results.append(result)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        for end in self._endings:
            end()
        self._gather()
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_FROM_WORKER] = self._merged
            return
        if self._path and self._merged["files"]:
            with open_output(self._path) as file:
                write_lcov(self._merged, file)
        if self._falls_short and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        say, share = terminalreporter.line, f"{self._merged['percent']:g}%"
        terminalreporter.section("emu coverage", "-")
        if not self._merged["files"]:
            say("nothing written: no session ran a program built with -g")
        else:
            say(printable(table(_HEADINGS, map(_row, self._merged["files"]))))
            written = f"\nwrote {self._name}" if self._name else ""
            say(printable(f"{share} of lines and branch outcomes{written}"))
        if self._falls_short:
            say(f"FAILED: {share} is under the required {self._least:g}%", red=True, bold=True)

    @property
    def _falls_short(self) -> bool:
        is_listing = self._config.getoption("collectonly")
        return not is_listing and self._merged["percent"] < (self._least or 0)


def _row(file: Data) -> list[object]:
    def numbers(lines: list[Data]) -> str:
        shown = " ".join(str(line["line"]) for line in lines[:_MOST_LINES])
        return shown + " ..." * (len(lines) > _MOST_LINES)

    totals = merge([{"files": [file]}])
    return [
        file["file"],
        f"{totals['percent']:g}",
        *("{covered}/{total}".format_map(totals[what]) for what in _HEADINGS[2:5]),
        numbers([line for line in file["lines"] if not line["count"]]),
        numbers([line for line in file["lines"] if line["partial"]]),
    ]

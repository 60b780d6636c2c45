"""The `emu` fixture, `--emu-engine` and `--emu-cov`.

Every pytest run loads this once emu is installed, so the rest of emu is imported on first use.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from emu.files import StrPath
    from emu.instrument.guest import Program
    from emu.session import Session
    from emu.toolbox import ToolSpec

_DEFAULT_LCOV = "emu.lcov"
_COVERAGE = "emu_coverage"  # the name of a plug-in, and of what a worker of xdist sends back


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("emu", "eBPF programs under emu")
    group.addoption(
        "--emu-engine",
        choices=("auto", "python", "llvm"),
        default="auto",
        help="The tier that the emu fixture's sessions run on.",
    )
    group.addoption(
        "--emu-cov",
        nargs="?",
        const=_DEFAULT_LCOV,
        metavar="FILE",
        help=f"Write the coverage of the emu fixture's sessions as lcov: to {_DEFAULT_LCOV}, "
        "or with --emu-cov=FILE to FILE.",
    )


def pytest_load_initial_conftests(args: list[str]) -> None:
    """In `--emu-cov test_x.py` the file is a test, and must not be overwritten."""
    args[:] = [f"{arg}={_DEFAULT_LCOV}" if arg == "--emu-cov" else arg for arg in args]


def pytest_configure(config: pytest.Config) -> None:
    if path := config.getoption("emu_cov"):
        config.pluginmanager.register(_Coverage(config, path), _COVERAGE)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """A fault's message says where it happened; pages of emu's own frames would bury it."""
    if call.excinfo and "emu" in getattr(item, "fixturenames", ()):
        from emu.errors import Error

        if isinstance(call.excinfo.value, Error) and not item.config.getoption("fulltrace"):
            entry = call.excinfo.tb
            while following := entry.tb_next:
                if following.tb_frame.f_globals.get("__name__", "").startswith("emu."):
                    entry.tb_next = following.tb_next
                else:
                    entry = following


class Sessions:
    """Call it as `emu.Session`, with a path relative to the test's file.

    It hides the module of its name, so it also has `emu.Fault` and the rest.
    """

    def __init__(self, folder: Path, engine: str, coverage: _Coverage | None) -> None:
        self._folder, self._engine, self._coverage = folder, engine, coverage
        self._open: list[Session] = []

    def __call__(
        self,
        source: StrPath | bytes | Program,
        tools: Iterable[ToolSpec] = (),
        engine: str | None = None,
        **settings: Any,
    ) -> Session:
        from emu.session import Session
        from emu.toolbox import listed_tools

        if isinstance(source, str | os.PathLike):
            source = self.path(source)
        if isinstance(settings.get("btf"), str | os.PathLike):
            settings["btf"] = self.path(settings["btf"])
        tools = [*listed_tools(tools), "coverage"] if self._coverage else tools
        self._open.append(session := Session(source, tools, engine or self._engine, **settings))
        return session

    Session = __call__

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("emu"), name)

    def path(self, relative: StrPath) -> Path:
        """A file beside the test's, such as a capture."""
        return self._folder / relative

    def finish(self) -> None:
        for session in self._open:
            results = session.finish()
            if self._coverage:
                self._coverage.add(results[next(reversed(session.tools))])


@pytest.fixture(name="emu")
def emu_fixture(request: pytest.FixtureRequest) -> Iterator[Sessions]:
    """Start emu sessions, which end with the test: `session = emu("firewall.bpf.o")`."""
    config = request.config
    coverage = config.pluginmanager.get_plugin(_COVERAGE)
    sessions = Sessions(request.path.parent, config.getoption("emu_engine"), coverage)
    yield sessions
    sessions.finish()


class _Coverage:
    def __init__(self, config: pytest.Config, path: str) -> None:
        from emu.errors import Error
        from emu.files import check_output
        from emu.tools.coverage import merge

        self._config, self._path = config, config.invocation_params.dir / path
        self._name, self._merge, self._merged = path, merge, merge([])
        try:
            check_output(self._path)
        except Error as error:
            raise pytest.UsageError(f"--emu-cov: {error}") from None

    def add(self, result: dict[str, Any]) -> None:
        self._merged = self._merge([self._merged, result])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if result := getattr(node, "workeroutput", {}).get(_COVERAGE):
            self.add(result)

    def pytest_sessionfinish(self) -> None:
        from emu.files import open_output
        from emu.tools.coverage import write_lcov

        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_COVERAGE] = self._merged
        elif self._merged["files"]:
            with open_output(self._path) as file:
                write_lcov(self._merged, file)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from emu.instrument.table import table
        from emu.terminal import printable

        terminalreporter.section("emu coverage", "-")
        if not self._merged["files"]:
            terminalreporter.line("nothing written: the emu fixture ran no object built with -g")
            return
        rows = [self._row(file) for file in self._merged["files"]]
        headings = ["file", "lines", "functions", "branches", "lines that never ran"]
        terminalreporter.line(printable(f"{table(headings, rows)}\nwrote {self._name}"))

    def _row(self, file: dict[str, Any]) -> list[str]:
        totals = self._merge([{"files": [file]}])
        missed = [str(line["line"]) for line in file["lines"] if not line["count"]]
        fractions = (
            "{covered}/{total}".format_map(totals[what])
            for what in ("lines", "functions", "branches")
        )
        return [file["file"], *fractions, " ".join(missed[:12]) + " ..." * (len(missed) > 12)]

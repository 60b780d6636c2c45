"""The `emu` fixture, `--emu-engine` and `--emu-cov`.

Every pytest run loads this once emu is installed, so the rest of emu is imported on first use.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    from emu.files import StrPath
    from emu.instrument.guest import Program
    from emu.session import Session, Snapshot
    from emu.toolbox import ToolSpec

_DEFAULT_LCOV = "emu.lcov"
_SCOPES = "emu_scopes"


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
        help=f"Write the coverage of all emu sessions as lcov: to {_DEFAULT_LCOV}, "
        "or with --emu-cov=FILE to FILE.",
    )
    group.addoption(
        "--emu-cov-fail-under",
        type=float,
        metavar="PERCENT",
        help="Fail if less than this share of lines and branch outcomes ran.",
    )


def pytest_load_initial_conftests(args: list[str]) -> None:
    """In `--emu-cov test_x.py` the file is a test, and must not be overwritten."""
    args[:] = [f"{arg}={_DEFAULT_LCOV}" if arg == "--emu-cov" else arg for arg in args]


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Scopes(), _SCOPES)
    path, least = config.getoption("emu_cov"), config.getoption("emu_cov_fail_under")
    if least is not None and not 0 <= least <= 100:
        raise pytest.UsageError(f"--emu-cov-fail-under takes 0 to 100, not {least:g}")
    if path or least is not None:
        from emu.pytest_coverage import Measurement

        config.pluginmanager.register(Measurement(config, path, least))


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


class _Scope(NamedTuple):
    folder: Path  # that paths are relative to
    at_end: Callable[[Callable[[], object]], None]


class _Scopes:
    """Follows which test or fixture is running, since a session lasts as long as that does."""

    def __init__(self) -> None:
        self.open: list[_Scope] = []
        self.snapshots: dict[Session, Snapshot] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.open = [_Scope(item.path.parent, item.addfinalizer)]
        for session, snapshot in self.snapshots.items():
            if not session.has_finished:
                session.restore(snapshot)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Iterator[None]:
        path = request.node.path
        if request.scope in ("session", "package"):  # it serves many files, so it goes by its own
            path = Path(inspect.getfile(inspect.unwrap(fixturedef.func)))
        self.open.append(_Scope(path.parent, request.addfinalizer))
        yield
        self.open.pop()


class Sessions:
    """Call it as `emu.Session`, with a path relative to the test's file.

    It hides the module of its name, so it also has `emu.Fault` and the rest.
    """

    def __init__(self, scopes: _Scopes, engine: str) -> None:
        self._scopes, self._engine = scopes, engine

    def __call__(
        self,
        source: StrPath | bytes | Program,
        tools: Iterable[ToolSpec] = (),
        engine: str | None = None,
        **settings: Any,
    ) -> Session:
        from emu.session import Session

        if isinstance(source, str | os.PathLike):
            source = self.path(source)
        for name in ("btf", "kconfig"):
            if isinstance(settings.get(name), str | os.PathLike):
                settings[name] = self.path(settings[name])
        session = Session(source, tools, engine or self._engine, **settings)
        self._scopes.open[-1].at_end(session.finish)
        return session

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("emu"), name)

    def path(self, relative: StrPath) -> Path:
        """A file beside the test's, such as a capture."""
        return self._scopes.open[-1].folder / relative

    def each_test(self, session: Session) -> Session:
        """Have each test start from the state that the session has now."""
        snapshots = self._scopes.snapshots
        snapshots[session] = session.snapshot()
        self._scopes.open[-1].at_end(lambda: snapshots.pop(session, None))
        return session

    Session = __call__


@pytest.fixture(name="emu", scope="session")
def emu_fixture(pytestconfig: pytest.Config) -> Sessions:
    """Start emu sessions, which end with the test or fixture: `session = emu("firewall.bpf.o")`."""
    scopes = pytestconfig.pluginmanager.get_plugin(_SCOPES)
    assert isinstance(scopes, _Scopes)
    return Sessions(scopes, pytestconfig.getoption("emu_engine"))

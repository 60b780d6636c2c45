import os

import pytest
from hypothesis import HealthCheck, settings

from emu.cli.main import run

settings.register_profile(
    "emu", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("emu")
# Compiled code is kept with the checkout, and out of the user's own cache.
os.environ["XDG_CACHE_HOME"] = os.path.abspath(f"{__file__}/../../.pytest_cache/code")


@pytest.fixture(params=["python", "llvm"])
def engine(request):
    return request.param


@pytest.fixture
def cli(capfd):
    """Run a command line in this process: `status, out, err = cli("dis", path)`."""

    def invoke(*args):
        status = run([str(arg) for arg in args])
        return (status, *capfd.readouterr())

    return invoke


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs all that tests need, so there only a kernel without eBPF excuses a skip."""
    report = yield
    excused = "cannot load eBPF" in str(report.longrepr)
    if report.skipped and os.environ.get("EMU_NO_SKIPS") and not excused:
        report.outcome, report.longrepr = "failed", f"skips are not allowed: {report.longrepr}"
    return report

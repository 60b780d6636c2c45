import shutil
import subprocess
import sys

import needs
import pytest

TESTS = """
import pytest

@pytest.mark.parametrize("size", [14, 20])
def test_ipv4(emu, size):
    session = emu("firewall.bpf.o", tools=["inscount"])
    assert session.run(packet=(bytes(12) + b"\\x08\\x00").ljust(size, b"\\0")).value == 1
    assert session.machine.host.engine == "python"
    with pytest.raises(emu.UsageError):
        session.run("absent")
"""
SOURCE = (needs.EXAMPLES / "firewall" / "firewall.bpf.c").read_text().splitlines()


@pytest.fixture
def project(pytester):
    folder = pytester.mkdir("deep")
    shutil.copy(needs.EXAMPLES / "firewall" / "firewall.bpf.o", folder)
    (folder / "test_it.py").write_text(TESTS)
    return pytester


def record(text, count):
    return f"DA:{next(n for n, line in enumerate(SOURCE, 1) if text in line)},{count}"


@pytest.mark.parametrize(
    ("flags", "file"), [(["--emu-cov"], "emu.lcov"), (["-n2", "--emu-cov=out.info"], "out.info")]
)
def test_coverage_is_merged_over_tests_and_workers(project, flags, file):
    result = project.runpytest_subprocess("--emu-engine=python", *flags, "deep/test_it.py")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*emu coverage*", "*firewall.bpf.c*12/28*2/3*", f"wrote *{file}"])
    lines = (project.path / file).read_text().splitlines()
    assert {"FNDA:2,firewall", record("++window->packets", 0)} <= set(lines)
    assert (project.path / "deep" / "test_it.py").read_text() == TESTS


def test_a_run_with_no_coverage_keeps_the_old_file(project):
    (project.path / "emu.lcov").write_text("old")
    result = project.runpytest_subprocess("--emu-cov", "-k", "nothing")
    result.stdout.fnmatch_lines(["nothing written*"])
    assert (project.path / "emu.lcov").read_text() == "old"


def test_a_fault_shows_the_test_s_line_and_none_of_emu_s(project):
    (project.path / "deep" / "test_it.py").write_text(
        "def test_it(emu):\n    emu('firewall.bpf.o', max_instructions=1).run()\n"
    )
    result = project.runpytest_subprocess()
    result.stdout.fnmatch_lines([">*max_instructions=1*", "E*Fault: the budget*"])
    result.stdout.no_fnmatch_line("*session.py*")


def test_loading_the_plugin_imports_nothing_else_of_emu():
    code = "import sys, emu.pytest_plugin; print(*(m for m in sys.modules if m[:3] == 'emu'))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert sorted(done.stdout.split()) == ["emu", "emu.pytest_plugin"]


SCOPED = """
import emu as module, pytest

@pytest.fixture(scope="module")
def isolated(emu):
    session = emu("firewall.bpf.o")
    session.maps["open_ports"][80] = True
    return emu.each_test(session)

@pytest.mark.parametrize("turn", [1, 2])
def test_state(emu, isolated, lasting, turn):
    assert isolated.run().value == 2
    isolated.maps["open_ports"][80] = False
    lasting.maps["open_ports"][turn] = True
    assert len(lasting.maps["open_ports"]) == turn
    own.append(emu("firewall.bpf.o"))
    assert [session.has_finished for session in own] == [True, False][-turn:]

own = []

def test_without_the_fixture():
    session = module.Session("deep/firewall.bpf.o", "inscount")
    session.run()
    assert list(session.finish()) == ["inscount"]
    module.Session("deep/firewall.bpf.o").run()
"""
CONFTEST = """
import pytest

@pytest.fixture(scope="session")
def lasting(emu):
    return emu("deep/firewall.bpf.o")
"""


@pytest.mark.parametrize(("least", "status"), [(10, 0), (99, 1)])
def test_wider_scopes_and_every_session_counts_towards_the_gate(project, least, status):
    project.makeconftest(CONFTEST)
    (project.path / "deep" / "test_it.py").write_text(SCOPED)
    result = project.runpytest_subprocess("--emu-cov", f"--emu-cov-fail-under={least}")
    result.assert_outcomes(passed=3)
    assert (result.ret, "is under the required 99%" in result.stdout.str()) == (status, status)
    assert "FNDA:4,firewall" in (project.path / "emu.lcov").read_text()

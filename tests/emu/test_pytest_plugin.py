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
    result.stdout.fnmatch_lines(["*emu coverage*", "*firewall.bpf.c*1/1*", f"wrote *{file}"])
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

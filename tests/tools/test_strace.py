import re
import subprocess

import needs
import pytest
from processes import ISAS, cases, guest, run

import emu


@pytest.mark.parametrize("isa", ISAS)
def test_calls_with_arguments_and_results(isa):
    result = run(cases(isa), "work", tools=["strace"]).report["tools"]["strace"]
    texts = [call["text"] for call in result["calls"]]
    assert texts == ['write(1, "sorted\\n", 7) = 7', "exit_group(139) = ?"]
    assert result["counts"] == {"write": 1, "exit_group": 1}


def test_an_unknown_call_and_its_error():
    result = run(cases("x86-64"), "unknown_call", tools=["strace"]).report["tools"]["strace"]
    assert result["calls"][0]["text"].startswith("syscall_999(0, 0, 0, 0, 0, 0) = -1 ENOSYS")
    assert result["errors"] == {"syscall_999": 1}


def test_the_calls_are_those_that_strace_sees(tmp_path, monkeypatch):
    real, emulated = tmp_path / "real", tmp_path / "emulated"
    real.mkdir(), emulated.mkdir()
    command = [needs.program("strace"), guest(), "files"]
    log = subprocess.run(command, cwd=real, capture_output=True, text=True).stderr
    expected = re.findall(r"^(\w+)\(.*?(?:= -1 (E\w+) .*)?$", log[log.index("umask(") :], re.M)
    monkeypatch.chdir(emulated)
    events = []
    run(guest(), "files", tools=["strace:limit=0"], on_event=events.append)
    found = [(e["name"], "".join(re.findall(r"= -1 (E\w+)", e["text"]))) for e in events]
    assert found[found.index(("umask", "")) :] == expected
    assert 'openat(AT_FDCWD, "a/f", O_RDWR|O_CREAT|O_EXCL, 0666) = 3' in [e["text"] for e in events]
    assert 'pread64(3, "bcde", 9, 1) = 4' in [e["text"] for e in events]


def test_the_report_is_cut_at_its_limit(cli):
    _, _, err = cli("run", "-t", "strace:limit=1,width=3", cases("x86-64"), "work")
    assert 'write(1, "sor"..., 7) = 7\n  ... and 1 more' in err


def test_helper_calls_of_ebpf():
    session = emu.Session(
        bytes.fromhex("8500000005000000 9500000000000000"), ["strace"], isa="ebpf"
    )
    session.mock("bpf_ktime_get_ns", lambda call: 5)
    session.run()
    assert [call["text"] for call in session.finish()["strace"]["calls"]] == [
        "bpf_ktime_get_ns() = 5"
    ]

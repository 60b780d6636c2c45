"""`emu exec`, with clients in Python, C and the shell."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap

import needs
import pytest
from needs import EXAMPLES, FIXTURES

from emu import Session

EMU = [sys.executable, "-m", "emu"]


def emu(*words, status=0, **options):
    done = subprocess.run([*EMU, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(script):
    prelude = f"import sys; sys.path.append({str(FIXTURES)!r})\nfrom bpf_calls import *\n"
    return "--", sys.executable, "-S", "-c", prelude + textwrap.dedent(script)


def needs_pins():
    if "bpf /sys/fs/bpf tmpfs" not in emu("exec", "cat", "/proc/mounts").stdout:
        pytest.skip("this machine allows no mount namespace")


@pytest.fixture(scope="module")
def limiter(tmp_path_factory):
    needs.program("clang-19"), needs.program("bpftool")
    folder = tmp_path_factory.mktemp("exec") / "limiter"
    shutil.copytree(EXAMPLES / "limiter", folder)
    subprocess.run(["make", "-sB"], cwd=folder, check=True)
    return folder


def test_calls_get_the_answers_of_linux_and_replay(tmp_path):
    trace, client = tmp_path / "run.trace", FIXTURES / "bpf_calls.py"
    done = emu("exec", "-t", "inscount", "--json", "-o", trace, sys.executable, "-S", client)
    assert done.stdout == client.with_suffix(".txt").read_text()
    replayed = json.loads(emu("replay", "-t", "inscount", "--json", trace).stdout)
    assert replayed["tools"] == json.loads(done.stderr.splitlines()[0])["tools"]


def test_the_native_loop_gives_the_same_answers():
    script = """
        fd = create(HASH)
        for part in (creation, entries, batches, references, runs, sharing):
            assert {entry(UPDATE, fd, u32(1), u32(n)) for n in range(2100)} == {0}
            assert (get(fd, u32(1)), get(fd, u32(2))) == ("33080000", "ENOENT")
            assert get(fd, 8) == entry(LOOKUP, fd, u32(1), 8) == "EFAULT"
            assert entry(UPDATE, fd, u32(1), u32(0), 1) == "EEXIST"
            part()
        bpf(22, "I", fd)
        assert {get(fd, u32(1)) for _ in range(9)} == {"33080000"}
        assert entry(UPDATE, fd, u32(1), u32(0)) == "EPERM"
    """
    assert emu("exec", *python(script)).stdout == (FIXTURES / "bpf_calls.txt").read_text()


def test_the_example_suite_has_the_coverage_of_a_plain_run(limiter):
    tools = "-t", "coverage:lcov=exec.lcov", "-o", "run.trace"
    done = emu("exec", *tools, "--json", "./test_limiter", cwd=limiter)
    assert done.stdout.count("ok ") == 10
    report = json.loads(done.stderr.splitlines()[-1])
    assert (report["program"], report["returns"]) == ("limiter", {"1": 1, "2": 4})

    with Session(limiter / "limiter.bpf.o", [f"coverage:lcov={limiter}/run.lcov"]) as session:
        session.globals["quota"] = 2
        for n, protocol in enumerate((6, 17, 17, 17, 17)):
            if n == 4:
                del session.maps["used"][53]
            frame = bytearray(64)
            frame[12], frame[14], frame[23], frame[37] = 8, 0x45, protocol, 53
            session.run("limiter", packet=frame)
    assert ",header\n" in (lcov := (limiter / "exec.lcov").read_text())
    assert lcov == (limiter / "run.lcov").read_text()
    story = emu("replay", "-t", "explain", "--only", 3, limiter / "run.trace").stdout
    assert "packets: 3 -> 4" in story and "returned 1 XDP_DROP" in story


def test_bpftool_works_from_a_script_and_pins_stay_private(limiter):
    needs_pins()
    (limiter / "frame").write_bytes(bytes(12) + b"\x08" + bytes(10) + b"\x11" + bytes(40))
    script = """
        bpftool prog loadall limiter.bpf.o /sys/fs/bpf/p pinmaps /sys/fs/bpf/m
        bpftool map update pinned /sys/fs/bpf/m/used key 0 0 value 99 0 0 0
        bpftool prog run pinned /sys/fs/bpf/p/limiter data_in frame repeat 3
        bpftool -j map dump name used
        rm -r /sys/fs/bpf/m /sys/fs/bpf/p
        bpftool -j map show
    """
    done = emu("exec", "--require", "returns.1==2", "sh", "-ec", script, cwd=limiter)
    ran, dump, left = done.stdout.splitlines()
    assert ran.startswith("Return value: 1,")
    assert json.loads(dump)[0]["formatted"] == {"key": 0, "value": 102}
    assert "used" not in left and not os.path.exists("/sys/fs/bpf/p")


def test_a_pin_elsewhere_is_refused(tmp_path):
    script = f"print(bpf(6, 'QI', {bytes(tmp_path / 'pin')!r} + bytes(1), create(HASH))[0])"
    assert emu("exec", *python(script)).stdout == "EPERM\n"
    assert not list(tmp_path.iterdir())


def test_edges_are_refused_and_named():
    script = """
        log = buffer(bytes(200))
        for code in (ins(0xB7), ins(0xFF) + ins(0x95), ins(5, offset=9) + ins(0x95), ins(0x18)):
            result, _ = bpf(5, "IIQQIIQ", XDP, len(code) // 8, code, b"GPL\\0", 1, 200, log)
            assert result == "EINVAL"
            assert log.value.startswith(b"instruction 0: ")
        assert bpf(28, "4I", load(XDP, returning(2)), 0, 0, 0)[0] == "ENOTSUP"
        assert create(33, 0, 0, 1, 1024) == "ENOTSUP"
        assert bpf(5, "IIQQ", XDP, 999_999, 8, b"GPL\\0")[0] == "EFAULT"
        assert bpf(18, "QQI", bytes(99), 0, 99)[0] == "EINVAL"
        assert bpf(26, "4Q2I", 0, 0, 8, 8, 2**32 - 1, create(HASH))[0] == "EFAULT"
        assert create(ARRAY, 4, 1 << 20, 1 << 20, 1024) == "ENOMEM"
        assert run(load(XDP, ins(0x61, 1, 1) + ins(0x71, 0, 1, 999) + ins(0x95))) == "EFAULT"
        print(run(load(XDP, returning(2)))[1])
    """
    done = emu("exec", *python(script), status=1)
    assert done.stdout == "2\n"
    for text in (
        "BPF_LINK_CREATE was refused",
        "type arena has no model",
        "offset 999 of the packet",
    ):
        assert text in done.stderr
    assert done.stderr.count("no verifier") == 1


def test_callers_share_a_kernel_and_may_die_or_be_interrupted():
    script = """
        import signal, threading, time
        data = create(ARRAY, 4, 8, 1)
        fd = load(XDP, wide(1, 2, data) + ins(0xB7, 2, imm=1) + ins(0xDB, 1, 2) + returning(2))
        threads = [threading.Thread(target=run, args=(fd,), kwargs={"repeat": 700}) for _ in "123"]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert (counted := get(data, u32(0), 8)) == struct.pack("Q", 2100).hex()
        if not (child := os.fork()):
            run(fd, repeat=2**32 - 1)
        while get(data, u32(0), 8) == counted:
            pass
        os.kill(child, signal.SIGKILL), os.wait()
        signal.signal(signal.SIGALRM, lambda *_: None), signal.setitimer(0, 0.1)
        print(run(fd, repeat=2**32 - 1))
    """
    assert emu("exec", *python(script)).stdout == "EINTR\n"


def test_freed_maps_give_their_memory_back():
    script = """
        for _ in range(100):  # 3 GiB in all
            os.close(fd := create(ARRAY, 4, 30 << 20, 1))
        for n in range(40):
            table = create(ARRAY)
            program = load(XDP, wide(1, 1, table) + returning(n))
            assert run(program)[1] == n
            os.close(program), os.close(table)
    """
    emu("exec", "--engine", "llvm", *python(script))


def test_a_user_ring_buffer_reaches_a_program():
    script = """
        ring = create(31, 0, 0, 4096)
        consumer, pages = mmap.mmap(ring, 4096), mmap.mmap(ring, 3 * 4096, offset=4096)
        pages[4096:4128], pages[0] = u32(4, 0, 7, 0, 4, 0, 8, 0), 32
        drain = wide(1, 1, ring) + wide(2, 4, 5) + ins(0xB7, 3) + ins(0xB7, 4) + ins(0x85, imm=209)
        print(run(load(XDP, drain + ins(0x95) + returning(0)))[1], consumer[0])
    """
    assert emu("exec", *python(script)).stdout == "2 32\n"


def test_the_status_is_the_commands_before_a_gates():
    emu("exec", "--require", "invocations>0", "sh", "-c", "exit 7", status=7)
    emu("exec", "--require", "invocations>0", "true", status=3)
    assert "No such file" in emu("exec", "./absent", status=2).stderr


def test_a_signal_reaches_the_command():
    words = [*EMU, "exec", "sh", "-c", "echo up; exec sleep 60"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert b"0 invocations" in process.stderr.read()


def test_without_seccomp_it_says_so_in_one_line():
    """Linux allows one listener, so the inner command cannot have its own."""
    done = emu("exec", "--report", os.devnull, *EMU, "exec", "true", status=2)
    assert done.stderr.startswith("emu: exec needs seccomp") and done.stderr.count("\n") == 1

"""`emu exec`, with clients in Python, C and the shell."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import needs
import pytest
from needs import EXAMPLES, FIXTURES

from emu import Session
from emu.loaders.btf.reader import read_btf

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


def needs_host_types():
    if not (path := Path("/sys/kernel/btf/vmlinux")).exists():
        pytest.skip("this kernel has no BTF")
    return path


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
    asked = "goto 3\nprint packets\nprint used[53]\nmap by_protocol\n"
    shown = emu("debug", limiter / "run.trace", input=asked).stdout
    assert "= 3\n" in shown and "= 2\n" in shown and "limit_udp" in shown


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


def test_pins_work_by_path_where_there_can_be_no_mount():
    start = "import emu.ebpf.syscall.seccomp as s, emu.cli.main as m; s._mount_pins=list; m.main()"
    script = """
        path = b"/sys/fs/bpf/kept\\0"
        entry(UPDATE, fd := create(HASH), u32(1), u32(2))
        print(bpf(6, "QI", path, fd)[0], bpf(6, "QI", path, fd)[0], os.close(fd))
        print(bpf(12, "3I", 0, 0, 0)[0], get(bpf(7, "Q", path)[0], u32(1)))
    """
    words = sys.executable, "-c", start, "exec", *python(script)
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    assert done.stdout == "0 EEXIST None\n0 02000000\n"
    assert "allows no private /sys/fs/bpf" in done.stderr


def test_garbled_calls_get_errors_and_the_trace_replays(limiter, tmp_path):
    """The calls of a real loader and of `bpf_calls`, each again with a word or a byte changed."""
    script = f"""
        import bpf_calls, contextlib, io, random
        chance, plain = random.Random(1), bpf_calls.bpf
        def garbling(command, layout, *fields):
            for _ in range(2 if command in (1, 2, 3, 4) else 6):
                changed, at = list(fields), chance.randrange(len(fields))
                if isinstance(changed[at], bytes) and changed[at]:
                    data = bytearray(changed[at])
                    data[chance.randrange(len(data))] = chance.choice((0, 1, 16, 255))
                    changed[at] = bytes(data)
                elif isinstance(changed[at], int) and not (command == 10 and at in (3, 6, 9)):
                    sizes = (0, 1, 2, 3, 5) * (command not in (1, 4, 15, 21, 24, 25))
                    huge = (2**31 - 1,) * (command in (0, 5, 18))
                    changed[at] = chance.choice((*sizes, *huge, 0))
                if command != 22:
                    plain(command, layout, *changed)
            return plain(command, layout, *fields)
        bpf_calls.bpf = garbling
        for part in (creation, entries, batches, references, runs, sharing):
            with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                part()
        file = open({str(limiter / "limiter.bpf.o")!r}, "rb").read()
        types = file[(start := file.index(b"\\x9f\\xeb\\x01\\0\\x18")) :]
        types = types[: 24 + sum(struct.unpack_from("2I", types, 16))]
        for _ in range(40):
            data = bytearray(types)
            data[chance.randrange(len(data) // 2)] = chance.randrange(40)
            if isinstance(btf := plain(18, "QQI", bytes(data), 0, len(data))[0], int):
                garbling(0, "6I24x3I", HASH, 4, 4, 4, 0, 0, btf, *chance.choices(range(40), k=2))
                functions, lines = u32(0, chance.randrange(60)), u32(0, 1, 9, 1024)
                records = btf, 8, functions, 1, 16, lines, 1
                garbling(5, "IIQQ48xIIQIIQI", XDP, 2, returning(2), b"GPL\\0", *records)
        print(run(load(XDP, returning(2)))[1])
    """
    trace = tmp_path / "run.trace"
    words = *EMU, "exec", "-t", "coverage", "-o", trace, *python(script)
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode in (0, 1) and done.stdout == "2\n", done.stderr[-2000:]
    emu("replay", "-t", "inscount", trace, status=done.returncode)


def test_kfuncs_and_relocations_go_by_the_hosts_types():
    kfunc = read_btf(needs_host_types().read_bytes()).find("bpf_rcu_read_lock").id
    script = f"""
        names = b"\\0".join((b"", b"iphdr", b"main", b"int", b"0", b""))
        table = u32(1, 4 << 24, 4, 12, 1 << 24, 4, 32, 0, 13 << 24, 2, 7, 12 << 24, 3)
        types = b"\\x9f\\xeb\\1\\0" + u32(24, 0, len(table), len(table), len(names)) + table + names
        btf = bpf(18, "QQI", types, 0, len(types))[0]
        code = ins(0x85, 0, 2, 0, {kfunc}) + returning(4)
        size_of_iphdr = u32(8, 1, names.index(b"0"), 9)
        fields = XDP, 3, code, b"GPL\\0", btf, 8, u32(0, 4), 1, 1, size_of_iphdr, 16
        print(run(bpf(5, "IIQQ48xIIQI24xI8xQI", *fields)[0])[1])
    """
    assert emu("exec", *python(script)).stdout == "20\n"


def test_a_program_finds_a_maps_fields_where_its_loader_put_them(tmp_path):
    needs_pins(), needs_host_types(), needs.program("bpftool")
    (tmp_path / "frame").write_bytes(bytes(64))
    script = f"""
        bpftool prog loadall {FIXTURES}/kernel/newer.bpf.o /sys/fs/bpf/p
        bpftool prog run pinned /sys/fs/bpf/p/map_fields data_in frame
    """
    assert emu("exec", "sh", "-ec", script, cwd=tmp_path).stdout.startswith("Return value: 0,")

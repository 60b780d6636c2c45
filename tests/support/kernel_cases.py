"""Small programs with the kernel's saved answers, in tests/fixtures/kernel.

`NAME.json` stands beside `NAME.bpf.c` and `NAME.bpf.o`, and holds `{"cases": [...]}`. A case has
`prog`, `packets` (hex; by default one 64-byte frame), and optionally `maps` (the start state) and
`repeat`. One whose answer depends on the number of possible CPUs gives that as `cpus`. Running this
file adds the kernel's `results` and `maps_out`:

    python tests/support/kernel_cases.py tests/fixtures/kernel/NAME.json...
"""

import contextlib
import io
import json
import runpy
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import needs
import pytest

FOLDER = needs.FIXTURES / "kernel"
DUMPED_TYPES = (
    "hash",
    "array",
    "percpu_hash",
    "percpu_array",
    "lru_hash",
    "lru_percpu_hash",
    "lpm_trie",
)
DEFAULT_PACKET = "020000000001020000000002080045000032000140004006" + "00" * 40
CANNOT_LOAD = 77


def files():
    return sorted(FOLDER.glob("*.json"))


def cases(path):
    return json.loads(path.read_text())["cases"]


def object_of(path):
    return path.with_name(path.name.partition(".")[0] + ".bpf.o")


def suits_this_machine(case):
    possible = Path("/sys/devices/system/cpu/possible")
    wanted = case.get("cpus")
    return not wanted or (possible.exists() and possible.read_text() == f"0-{wanted - 1}\n")


def saved_answer(case):
    return {"results": case["results"], "maps_out": case["maps_out"]}


def answer(case, run):
    """Call `run` with the flags that emu and the oracle share, and read back what it writes."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {name: Path(folder, name) for name in ("pcap", "maps", "results", "maps_out")}
        flags["pcap"].write_bytes(_capture(case.get("packets", [DEFAULT_PACKET])))
        flags["maps"].write_text(json.dumps(case.get("maps", {})))
        run(**flags, repeat=case.get("repeat", 1))
        return {
            "results": [json.loads(line) for line in flags["results"].read_text().splitlines()],
            "maps_out": json.loads(flags["maps_out"].read_text()),
        }


def emu_answer(program, case, engine):
    """`program` is a path, or what `emu.load` made of one."""
    import emu

    with emu.Session(program, engine=engine) as session:
        return session_answer(session, case)


def session_answer(session, case):
    found = answer(case, lambda **flags: session.run_job(case["prog"], **flags))
    return found | {"maps_out": as_dumped(found["maps_out"], session)}


def as_dumped(saved, session):
    """Without what emu saves and the oracle cannot: globals, CPU 1, other types of map."""
    names = [name for name in saved if name not in (".globals", ".other_cpus")]
    return {name: saved[name] for name in names if session.maps[name].type in DUMPED_TYPES}


def kernel_answers(object_path, some_cases):
    """From the live kernel, in one process; the oracle leaves its caller's network namespace."""
    command = [sys.executable, __file__, "--ask", needs.shared("oracle/kernel-run"), object_path]
    done = subprocess.run(command, input=json.dumps(some_cases), capture_output=True, text=True)
    if done.returncode == CANNOT_LOAD and "PROG LOAD LOG" not in done.stderr:
        pytest.skip("this machine cannot load eBPF")
    if "libbpf.so.1" in done.stderr:
        pytest.skip("libbpf is not installed")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _capture(packets):
    frames = [bytes.fromhex(packet) for packet in packets]
    header = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, 1)
    return header + b"".join(
        struct.pack("<4I", 1, index, len(frame), len(frame)) + frame
        for index, frame in enumerate(frames)
    )


def _ask(oracle, object_path):
    oracle_main = runpy.run_path(oracle)["main"]

    def ask(case):
        def run(**flags):
            words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            sys.argv = [oracle, object_path, "--prog", case["prog"], *words]
            with contextlib.redirect_stdout(io.StringIO()):
                oracle_main()

        return answer(case, run)

    json.dump([ask(case) for case in json.load(sys.stdin)], sys.stdout)


def _record(path):
    given = cases(path)
    answers = kernel_answers(object_of(path), given)
    lines = [json.dumps(case | found) for case, found in zip(given, answers, strict=True)]
    path.write_text('{"cases": [\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ask"]:
        _ask(*sys.argv[2:])
    else:
        for name in sys.argv[1:]:
            _record(Path(name))

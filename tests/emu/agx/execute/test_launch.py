"""A dispatch's inputs and outputs, from Python and from the command line."""

import json

import needs
import numpy
import pytest
import shaders

import emu

MATMUL = needs.EXAMPLES / "shaders" / "matmul.s"
SIZES = "--grid", "3,2", "--uniform", "u6=4", "--uniform", "u7=0x3"
COPY = "get.sr r0, sr_grid_x\nld.dev r1, u0..u1, r0, scale=4\nst.dev r1, u2..u3, r0, scale=4\nend"


def test_buffers_come_back_as_they_were_given_and_the_callers_stay():
    session, words = shaders.session(COPY), numpy.arange(6, dtype="u4").reshape(2, 3)
    for given in (words, words.astype(">u4"), numpy.asfortranarray(words), bytearray(words)):
        zeros = numpy.zeros((2, 3), "u4")
        assert (session.run(buffers={0: given, 1: zeros}, grid=6).buffers[1] == words).all()
        assert not zeros.any() and zeros.flags.writeable and words.flags.writeable
    assert session.run(buffers={0: words, 1: bytes(24)}, grid=6).buffers[1] == words.tobytes()


@pytest.mark.parametrize(
    ("uniforms", "word"),
    [
        ({"u4": -1}, 0xFFFFFFFF),
        ({"u4": 1.5}, 0x3FC00000),
        ({"U4": "010"}, 10),
        ({"u4l": 1.0, "u4h": "0x12"}, 0x123C00),
        ({"u4..u5": 7 << 32 | 9}, 9),
    ],
)
def test_uniforms(uniforms, word):
    session = shaders.session("mov r0, u4\nst.dev r0, u0..u1, 0\nend")
    assert (
        session.run(buffers={0: numpy.zeros(1, "u4")}, uniforms=uniforms, grid=1).buffers[0] == word
    )


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"grid": 0}, "grid takes one to three"),
        ({"grid": (1, 2, 3, 4)}, "grid takes one to three"),
        ({"grid": 2.5}, "grid takes one to three"),
        ({"grid": None, "buffers": {}}, "give a grid"),
        ({"threadgroup": (33, 32)}, "at most 1,024"),
        ({"buffers": [b""]}, "takes a dict"),
        ({"buffers": {-1: b""}}, "slot is a number"),
        ({"buffers": {0: [1]}}, "bytes or a NumPy array"),
        ({"buffers": {0: numpy.zeros(2)}}, "float64.*float32"),
        ({"buffers": {0: numpy.array(["a"])}}, "does not have"),
        ({"buffers": {0: b""}, "uniforms": {"u1": 0}}, "overlaps buffer 0"),
        ({"uniforms": {"r1": 0}}, "named like u6"),
        ({"uniforms": {"u1l": 65536}}, "cannot hold"),
        ({"entry": 1}, "no instruction starts"),
        ({"bufers": {}}, "did you mean 'buffers'"),
    ],
)
def test_a_wrong_input_gets_a_clear_error(inputs, words):
    with pytest.raises(emu.UsageError, match=words):
        shaders.session(COPY).run(**{"grid": 1, **inputs})


def test_files_in_and_out_with_a_trace_and_a_report(cli, tmp_path):
    a, b = numpy.arange(8, dtype="f4").reshape(2, 4), numpy.arange(12, dtype="f4").reshape(4, 3)
    numpy.save(tmp_path / "a.npy", a)
    (tmp_path / "b.bin").write_bytes(b.tobytes())
    flags = [
        f"--buffer=0={tmp_path}/a.npy",
        f"--buffer=1={tmp_path}/b.bin",
        "--buffer=2=zeros:6:f4",
    ]
    flags += [f"--buffer-out=2={tmp_path}/c.npy", f"--buffer-out=0={tmp_path}/a.bin"]
    status, out, _ = cli(
        "run", MATMUL, *SIZES, *flags, "-t", "memtrace", "--json", "-o", tmp_path / "t"
    )
    assert status == 0 and numpy.load(tmp_path / "c.npy").tolist() == (a @ b).ravel().tolist()
    assert (tmp_path / "a.bin").read_bytes() == a.tobytes()
    status, again, _ = cli("replay", tmp_path / "t", "-t", "memtrace", "--json")
    assert status == 0 and json.loads(again)["tools"] == json.loads(out)["tools"]
    assert cli("report", tmp_path / "t", "-o", tmp_path / "page.html")[0] == 0
    assert "Branches covered" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--buffer 0=zeros:4", 1, "outside buffer 0"),
        ("--buffer 0=zeros:4 --buffer 00=zeros:4", 2, "twice"),
        ("--buffer zeros:4", 2, "takes a pair"),
        ("--buffer 0=zeros:many", 2, "zeros:BYTES"),
        ("--buffer 0=cut.npy", 2, "not a whole .npy"),
        ("--buffer 0=old.bin", 2, "is an input too"),
        ("--buffer-out 5=new.bin", 2, "needs a --buffer 5"),
    ],
)
def test_a_failed_run_leaves_an_old_output(cli, tmp_path, monkeypatch, flags, status, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.bin").write_bytes(b"kept")
    (tmp_path / "cut.npy").write_bytes(b"\x93NUMPY\1\0")
    others = "--buffer", "1=zeros:48", "--buffer", "2=zeros:24", "--buffer-out", "2=old.bin"
    found, out, err = cli("run", MATMUL, *SIZES, *others, *flags.split())
    assert (found, words in out + err, (tmp_path / "old.bin").read_bytes()) == (
        status,
        True,
        b"kept",
    )

"""Where a simpler model would give another verdict than Linux, with nothing said."""

import socket

import needs
import pytest

import emu
from emu.ebpf.runtime.invocation import DEFAULT_FRAME

EDGES = emu.load(needs.FIXTURES / "networking" / "edges.bpf.o")
ENOENT, E2BIG, EACCES, ENODEV = 2, 7, 13, 19
SOCKET, IP, TCP = 1, 0, 6


@pytest.fixture
def session(engine):
    with emu.Session(EDGES, engine=engine) as made:
        yield made


def set_option(session, program, level, name, value):
    for key, number in {"level": level, "name": name, "value": value}.items():
        session.globals[key] = number
    return session.run(program).value, session.globals["value"]


@pytest.mark.parametrize(
    ("level", "name"),
    [(SOCKET, 2), (SOCKET, 9), (IP, 1), *((TCP, name) for name in (1, 2, 4, 5, 6, 7, 16, 18))],
)
def test_an_option_takes_what_this_machines_sockets_take(level, name):
    session = emu.Session(EDGES)
    with socket.socket() as real:
        for value in (1, 0, -1, 2, 87, 88, 127, 128, 259, 32767, 32768):
            error, kept = set_option(session, "option", level, name, value)
            try:
                real.setsockopt(level, name, value)
            except OSError as refusal:
                assert error == refusal.errno, value
            else:
                assert (error, kept) == (0, real.getsockopt(level, name)), value


@pytest.mark.parametrize("program", ["option_of_sk", "option_of_lsm", "option_of_ops"])
def test_other_program_types_set_options(session, program):
    assert set_option(session, program, TCP, 6, 5) == (0, 5)
    assert set_option(session, program, TCP, 6, 0)[0] == 22


def test_names_must_exist(session):
    answers = []
    for level, name, text in (
        (TCP, 13, "bbr"),
        (TCP, 13, "x"),
        (SOCKET, 25, "x"),
        (SOCKET, 25, "lo"),
    ):
        session.globals["text"] = text
        answers.append(set_option(session, "named_option", level, name, 0)[0])
    assert answers == [0, ENOENT, ENODEV, 0]
    assert session.context.fields["sk.bound_dev_if"] == 1


def test_tracing_programs_reach_packets(session):
    data = session.kernel.place(b"abc")
    buffer = session.kernel.place(data.to_bytes(8, "little") + (data + 3).to_bytes(8, "little"))
    assert session.run("length", ctx={"arg0": buffer}).value == 3
    for size, wanted in (3, ord("b")), (1, 2**32 - E2BIG):
        skb = session.kernel.new("struct sk_buff", {"len": size, "data": data})
        assert session.run("second_byte", ctx={"arg0": skb}).value == wanted


def test_a_threads_leader_has_its_tgid(session):
    assert session.run("leader", ctx={"task.pid": 7}).value == 7
    assert session.run("leader", ctx={"task.pid": 8, "task.tgid": 7}).value == 7
    assert session.run("leader", ctx={"task.tgid": 6}).value == 6
    assert session.run("leader", ctx={"task.tgid": 8}).value == 8


def test_a_sum_over_cpus_counts_a_variable_once(session):
    session.globals["counted"] = 5
    assert session.run("total").value == 5


def test_an_edited_message_shows_its_first_piece(session):
    assert session.run("pieces", packet=b"abcdef").packet == b"b\0\0\0cdef"
    assert session.globals["seen"][:2] == [2, 4]


def test_a_syn_cookie_expires(session):
    minute = 60 * 10**9
    session.run("answer", time=100 * minute)
    assert [session.run("admit", time=n * minute).value for n in (100, 101, 102)] == [0, 0, EACCES]


def test_udp_segments_are_not_taken_for_tcps(session):
    udp = DEFAULT_FRAME[:23] + b"\x11" + DEFAULT_FRAME[24:]
    assert session.run("grow", ctx={"gso_size": 100}).value == 0
    with pytest.raises(emu.Fault, match="UDP packet has a gso_size"):
        session.run("grow", packet=udp, ctx={"gso_size": 100})
    session.globals["value"] = 1  # BPF_F_ADJ_ROOM_FIXED_GSO
    assert session.run("grow", packet=udp, ctx={"gso_size": 100}).value == 0


def test_narrow_fields(session):
    assert session.run("port").value == 0x5678
    with pytest.raises(emu.InputError, match="tc_index: 65536 does not fit in 2 bytes"):
        session.run("index_of", ctx={"tc_index": 1 << 16})


def test_a_tail_call_stays_within_a_type(session):
    session.maps["stages"][0] = "answer"
    assert session.run("dispatch").value == 3
    session.maps["stages"][0] = "grow"
    with pytest.raises(emu.Fault, match="holds the tc program grow"):
        session.run("dispatch")


def test_a_trace_of_the_first_release_keeps_its_answers(engine):
    (session,) = emu.replay(needs.FIXTURES / "networking" / "edges-0.1.0.trace", engine=engine)
    assert session.report()["returns"] == {"305419896": 2, "8": 1, "3": 1, "0": 1}

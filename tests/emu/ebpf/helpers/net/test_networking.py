"""Networking where the kernel cannot be asked. Expected values follow bpf-helpers(7)."""

import functools
import struct

import bpf_code as b
import captures
import needs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import emu
from emu.ebpf.contexts.structs import Redirect
from emu.ebpf.kernel.catalogue import all_models
from emu.ebpf.runtime.invocation import DEFAULT_FRAME

HOOKS = needs.FIXTURES / "networking" / "hooks.bpf.o"
EPERM, E2BIG, EACCES, EEXIST, EINVAL, EOPNOTSUPP = 1, 7, 13, 17, 22, 95
EPROTOTYPE, ESOCKTNOSUPPORT = 91, 94

load = functools.cache(emu.load)


@pytest.fixture
def session(engine):
    with emu.Session(load(HOOKS), engine=engine) as made:
        yield made


def seen(session, count):
    return session.globals["seen"][:count]


def test_fields_are_set_and_read_back_by_name(session):
    run = session.run("marks", ctx={"mark": "0x10", "cb[2]": 5, "ifindex": 4, "protocol": 0x86DD})
    assert run.value == 7
    assert seen(session, 2) == [0xDD86, 64]
    fields = session.context.fields
    assert (fields["mark"], fields["cb"], fields["sk.src_ip4"]) == (
        21,
        [0, 0, 5, 0, 0],
        "198.51.100.1",
    )
    assert session.context.redirect == Redirect("device", 5, flags=1)


def test_a_cgroup_program_does_not_mark_congestion_in_a_vlan_tag():
    frame = bytes(12) + bytes.fromhex("8100 0064 86dd 60") + bytes(60)
    run = emu.Session(b.helper(97) + b.EXIT, isa="ebpf", type="cgroup_skb").run(packet=frame)
    assert (run.value, run.packet[14:]) == (0, frame[14:])  # as Linux's test run gives


def test_fields_last_one_run(session):
    session.run("marks", ctx={"mark": 9})
    session.run("marks")
    assert session.context.fields["mark"] == 0


@pytest.mark.parametrize(
    ("program", "flags", "message"),
    [
        ("marks", ["--ctx", "mrak=1"], "did you mean 'mark'"),
        ("marks", ["--ctx", "cb[5]=1"], "elements 0 to 4"),
        ("marks", ["--ctx", "data=1"], "cannot be set"),
        ("marks", ["--ctx", "data_meta=3"], "multiple of 4"),
        ("marks", ["--mem", HOOKS], "not --mem"),
        ("balances", ["--ctx", "user_ip4=10.0.0"], "not an IPv4 address"),
        ("balances", ["--ctx", "user_port=65536"], "does not fit"),
        ("balances", ["--packet", "00"], "takes no packet"),
    ],
)
def test_bad_input_is_explained(cli, program, flags, message):
    status, _, err = cli("run", HOOKS, "--prog", program, *flags)
    assert status == 2
    assert message in err


def test_every_hook_runs_on_its_default_input(cli):
    status, out, _ = cli("run", HOOKS, "--json")
    assert status == 0
    assert out.count('"fault": null') == len(load(HOOKS).entry_points)


@pytest.mark.parametrize("size", [0, 1, 13])
def test_frames_shorter_than_a_header_run(session, size):
    frame = DEFAULT_FRAME[:size]
    assert session.run("measures", packet=frame).value == size
    assert session.run("marks", packet=frame).packet == frame
    assert seen(session, 2) == [0, size]


def test_metadata_leads_the_packet_and_moves_with_its_head(session):
    session.globals["delta"] = -8
    run = session.run("adds_metadata")
    assert (run.value, run.packet) == (0, b"abcd" + bytes(4) + DEFAULT_FRAME[2:])


@pytest.mark.parametrize(("delta", "error"), [(-6, EACCES), (4, EINVAL), (-220, EINVAL)])
def test_metadata_has_limits(session, delta, error):
    session.globals["delta"] = delta
    assert session.run("adds_metadata").value == error


def test_a_packet_can_bring_metadata(session):
    packet, ctx = struct.pack("<I", 77) + DEFAULT_FRAME, {"data_meta": 4}
    assert session.run("measures", packet=packet, ctx=ctx).value == 64
    assert session.run("marks", packet=packet, ctx=ctx).packet == DEFAULT_FRAME
    assert session.context.fields["priority"] == 77


def test_fragments_and_redirects_do_not_outlive_their_packet(session, tmp_path):
    capture = tmp_path / "mixed.pcap"
    capture.write_bytes(captures.pcap([(0, bytes(size)) for size in (9000, 200, 60)]))
    session.maps["ports"][2] = 7
    session.run("forwards_long_frames", packet=bytes(100), ctx={"rx_queue_index": 2})
    assert session.context.redirect == Redirect("map", 2, flags=1, map="ports")
    session.run_job("forwards_long_frames", pcap=capture, ctx={"rx_queue_index": 2})
    assert session.context.redirect is None
    assert session.context.output() == bytes(60)


def test_connect_is_rewritten_or_refused(session):
    ctx = {"user_ip4": "10.96.0.1", "user_port": 443, "sk.cookie": 12}
    assert session.run("balances", ctx=ctx).value == 1
    fields = session.context.fields
    assert (fields["user_ip4"], fields["user_port"]) == ("10.0.0.7", 8443)
    assert (fields["sk.src_ip4"], seen(session, 1)) == ("10.0.0.9", [12])
    assert session.run("balances").value == 0
    assert session.context.fields["retval"] == -EPERM


def test_the_section_chooses_the_default_socket(session):
    session.run("sends")
    assert seen(session, 3) == [10, 17, 2]
    assert session.context.fields["user_ip6"] == "2001:db8::99"
    session.run("creates", ctx={"type": 2})
    assert session.context.fields["mark"] == 202


def test_option_values_and_devices(session):
    assert session.run("caps_option", ctx={"value": 4000}).packet == struct.pack("<i", 1000)
    assert session.run("caps_option", mem=b"\7\0\0\0more").packet == b"\7\0\0\0more"
    assert [session.run("allows_null", ctx={"minor": n}).value for n in (3, 5)] == [1, 0]


def test_sysctl_reads_and_writes(session):
    assert session.run("guards_sysctl").value == 1
    assert seen(session, 5) == [19, -E2BIG, 2, -EINVAL, -EINVAL]
    assert session.globals["text"] == "net/ipv4/ip_forward"
    ctx = {"name": "vm.swappiness", "value": "1000", "new_value": 60}
    assert session.run("guards_sysctl", ctx=ctx).value == 0
    assert seen(session, 5) == [13, -E2BIG, -E2BIG, 2, 0]
    assert session.context.fields["new_value"] == "7"


def test_socket_options_are_kept(session):
    session.run("tunes", ctx={"snd_cwnd": 33, "remote_port": 8080})
    assert seen(session, 5) == [10000, -EINVAL, 0x100, 33, 8080]
    assert session.globals["text"] == session.context.options[6, 13] == "bbr"
    fields = session.context.fields
    assert (fields["reply"], fields["sk.mark"], fields["sk.dst_port"]) == (40, 5000, 8080)
    assert fields["bpf_sock_ops_cb_flags"] == 8


def test_tcp_header_options(session):
    header = bytes(20) + bytes.fromhex("0101 020405b4 0101")
    run = session.run("header_options", ctx={"op": 15}, mem=header)
    assert seen(session, 5) == [4, 1460, -EPERM, 0, -EEXIST]
    assert run.packet == header + bytes.fromhex("fe04eb9f")
    session.run("header_options", ctx={"op": 14})
    assert seen(session, 4) == [-EPERM, 0, 0, -EPERM]
    assert session.context.fields["option_room"] == 36


def test_a_registered_socket_receives_messages_and_connections(session):
    server = {"local_port": 8080, "sk.cookie": 55}
    assert session.run("registers", ctx=server | {"op": 3}).value == EOPNOTSUPP
    assert [session.run("registers", ctx=server).value for _ in range(2)] == [0, EEXIST]
    assert session.run("short_cuts").value == 0
    assert session.run("short_cuts", ctx={"remote_port": 8080}).value == 1
    assert session.context.redirect == Redirect("socket", 55, flags=1, map="by_port")
    session.run("steers", ctx={"local_port": 8080})
    assert seen(session, 2) == [8080, -ESOCKTNOSUPPORT]  # it is connected
    session.maps["by_port"].clear()
    session.run("registers", ctx=server | {"op": 11, "sk.state": 10})
    session.run("steers", ctx={"local_port": 8080, "protocol": 17})
    assert seen(session, 2) == [8080, -EPROTOTYPE]
    assert session.run("steers", ctx={"local_port": 8080}).value == 1
    assert seen(session, 3) == [8080, 0, -EEXIST]
    assert session.context.redirect.target == 55


def test_messages_and_streams_are_edited(session):
    assert session.run("edits", packet=b"abcdef").packet == b"c<>def"
    assert seen(session, 4) == [0, 0, -EINVAL, 0]
    assert (session.context.fields["apply_bytes"], session.context.fields["cork_bytes"]) == (3, 9)
    session.maps["listeners"][0] = 3
    run = session.run("strips_prefix", packet=b"len:body")
    assert (run.value, run.packet, session.context.redirect.target) == (1, b"body", 3)


def test_reuseport_sees_the_transport_header(session):
    assert session.run("selects").value == 0
    session.maps["listeners"][6] = 21
    assert session.run("selects").value == 1
    assert (seen(session, 2), session.context.redirect.target) == ([80, 30], 21)


MODELS = sorted(
    name
    for name, model in all_models().items()
    if model.function.__module__.startswith("emu.ebpf.helpers.net.")
)
PROGRAMS = ["measures", "marks", "balances", "tunes", "edits", "strips_prefix", "guards_sysctl"]
SMALL = [0, 1, 2, 4, 8, 14, 20, 44, 64, 4095, 1 << 31, (1 << 64) - 4, (1 << 64) - 60]
ARGUMENTS = st.lists(st.sampled_from([*SMALL, "stack", "stack"]), min_size=5, max_size=5)


@settings(max_examples=60)
@given(st.sampled_from(PROGRAMS), st.lists(ARGUMENTS, min_size=1, max_size=4))
def test_any_arguments_give_a_number_or_a_fault(program, calls):
    with emu.Session(load(HOOKS), engine="python") as session:
        session.run(program)
        kernel = session.machine.kernel
        stack = kernel.programs.stack_of(session.image.routines[0])
        for arguments in calls:
            words = [stack.first + 64 if a == "stack" else a for a in arguments]
            for name in MODELS:
                model = kernel.helpers.model(name)
                for first in (kernel.invocation.context.address, words[0]):
                    try:
                        result = model.function(*[first, *words[1:]][: model.arguments])
                    except emu.Fault:
                        continue
                    assert isinstance(result, int), name

import re
import subprocess

import needs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emu
from emu.ebpf.contexts import cgroup, skb, sock, sockets, xdp
from emu.ebpf.runtime.fields import Fields, Layout

LAYOUT = Layout.parse(
    "sample", "u8 flag; u32 cb[2]; be16 port; ip4 near; ip6 far; s16 level _; char name[4]"
)


@pytest.mark.parametrize(
    ("path", "value", "offset", "stored"),
    [
        ("flag", "true", 0, "01"),
        ("cb[1]", "0x1234", 8, "34120000"),
        (" CB[ 0x1 ]", "0b11", 8, "03"),
        ("cb", [1, "010"], 4, "010000000a"),
        ("port", "443", 12, "01bb"),
        ("port", b"\xbb\x01", 12, "bb01"),
        ("near", " 192.0.2.1", 16, "c0000201"),
        ("near", 0xC0000201, 16, "c0000201"),
        ("far", "2001:DB8::1", 20, "20010db8" + "00" * 11 + "01"),
        ("far[3]", 2, 32, "00000002"),
        ("level", -2, 36, "feff"),
        ("name", "ab", 40, "6162"),
    ],
)
def test_a_value_lands_in_its_field(path, value, offset, stored):
    expected = (bytes(offset) + bytes.fromhex(stored)).ljust(44, b"\0")
    assert LAYOUT.pack({path: value}) == expected


@given(st.integers(0, 65535), st.ip_addresses(v=6), st.integers(-32768, 32767))
def test_values_read_back_as_given(port, far, level):
    values = {"port": port, "far": str(far), "level": level}
    assert values.items() <= dict(Fields(LAYOUT, LAYOUT.pack(values))).items()


@given(
    st.sampled_from([*LAYOUT.fields, "cb[1]", "name[9]"]) | st.text(max_size=8),
    st.recursive(st.none() | st.integers() | st.floats() | st.text() | st.binary(), st.lists),
)
def test_anything_else_is_a_clear_error(path, value):
    try:
        assert len(LAYOUT.pack({path: value})) == LAYOUT.size
    except emu.Error as error:
        assert re.search("flag|cb|port|near|far|level|name|sample", str(error), re.IGNORECASE)


def test_offsets_are_those_of_the_kernels_header():
    contexts = [xdp.Xdp, skb.Tc, cgroup.Device, cgroup.Sysctl, sockets.SockAddr, sockets.Sockopt]
    contexts += [sockets.SockOps, sockets.SkMsg, sockets.SkLookup, sockets.SkReuseport]
    checks = [
        f'_Static_assert(__builtin_offsetof(struct {layout.name}, {name}) == {field.offset}, "");'
        for layout, visible, _ in [sock.SOCKET, sock.TCP_SOCKET, *(c.shape for c in contexts)]
        for name, field in layout.fields.items()
        if field.offset < visible and (layout.name, name) != ("bpf_sock_ops", "skb_hwtstamp")
    ]  # that field is newer than Debian 12's header
    command = [needs.program("clang-19"), "-fsyntax-only", "-include", "linux/bpf.h", "-xc", "-"]
    done = subprocess.run(command, input="\n".join(checks), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

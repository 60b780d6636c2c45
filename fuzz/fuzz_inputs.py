"""What a run is given: captures, hex text, maps files and context fields. One byte says which."""

import gzip
import io
import json
from contextlib import suppress

import context_fields
import sandbox
import zstandard
from captures import block, interface, packet, pcap, section
from mutations import damage_or_splice, damage_text, damage_tree
from needs import EXAMPLES, FIXTURES

import emu
from emu.ebpf.runtime.invocation import DEFAULT_FRAME
from emu.loaders.capture.pcap import read_capture
from emu.loaders.hex.text import looks_like_hex, parse_hex

CAPTURE, PACKED_CAPTURE, HEX, MAPS, FIELDS = b"c", b"z", b"h", b"m", b"f"

_LINK_TYPES = (0, 1, 101, 108, 113, 228, 229, 276)
_HEX = (
    "02 00 0a ff\nde ad be ef",
    "unsigned char frame[] = {\n  0x02, 0x00, 0xff, /* a note */ 7 };",
    'b"\\x02\\x00AB\\n"',
    "00000000: 0200 0000 0001 0200 0000 0002 0800 4500  ..............E.\n00000010: 0032  .2",
    "00000000  00 00 00 00 00 00 00 00  00 00 00 00 00 00 00 00  |................|\n*\n00000040",
    "12:00:00.000001 IP a > b\n\t0x0000:  4500 0032 0001 4000 4006 4e8f c633 6401\n\t0x0010:  c0",
    "0000   02 00 00 00 00 01 02 00 00 00 00 02 08 00 45 00   ..............E.\n0010   00 32  .2",
)
_PROGRAM = emu.load(FIXTURES / "maps" / "state.bpf.o")
_TYPED_STATE = {
    "rules_for_each_remote_peer": [
        {
            "key": {"address": "10.0.0.1", "protocol": 6, "port": "0x50"},
            "value": {"action": "DENY", "name": "web", "halves": [1, 2], "low": 3, "quota": -1},
        }
    ],
    "routes": [{"key": "10.0.0.0/8", "value": 1}],
    "ports": {"80": 1},
    "waiting": [1, 2],
    "known": [{"value": 7}],
    "stages": [{"key": 1, "value": "later"}],
    "tenants": [{"key": 7, "value": "defaults"}, {"key": 8, "value": [{"key": 1, "value": 2}]}],
    "untyped": [{"key": "000102030405", "value": "01000000"}],
}


def seeds():
    frames = [(10**9, DEFAULT_FRAME), (2 * 10**9, DEFAULT_FRAME[14:])]
    captures = [pcap(frames, link, order) for link in _LINK_TYPES for order in "<>"]
    captures += [
        section(order)
        + interface(link, order, resolution=9, offset=1)
        + packet(0, 1, DEFAULT_FRAME, order)
        + block(order, 3, "I", 20, tail=bytes(20))
        for link, order in ((1, "<"), (276, ">"))
    ]
    packed = [gzip.compress(captures[2], mtime=0), zstandard.compress(captures[-1])]
    states = [*sorted((FIXTURES / "maps").glob("*.json")), EXAMPLES / "gateway.maps.json"]
    return [
        *(CAPTURE + data for data in (*captures, *packed)),
        PACKED_CAPTURE + captures[-1],
        *(HEX + text.encode() for text in _HEX),
        *(MAPS + path.read_bytes() for path in states),
        MAPS + json.dumps(_TYPED_STATE).encode(),
        *(FIELDS + data for data in context_fields.seeds()),
    ]


def mutate(data, rng):
    kind, body = data[:1], data[1:]
    if kind == FIELDS:
        return kind + context_fields.mutate(body, rng)
    if kind == MAPS and rng.random() < 0.8:
        with suppress(ValueError, RecursionError):
            return kind + json.dumps(damage_tree(json.loads(body), rng)).encode()
    return kind + (damage_text if kind in (HEX, MAPS) else damage_or_splice)(body, rng)


def check(data):
    kind, body = data[:1], data[1:]
    if kind == HEX:
        looks_like_hex(body)
        parse_hex(body.decode(errors="replace"))
    elif kind == FIELDS:
        context_fields.check(body)
    elif kind == MAPS:
        with emu.Session(_PROGRAM) as session:
            session.maps.load(sandbox.saved("maps.json", body))
            session.maps.shown()
            session.maps.save(sandbox.saved("out.json"))
    else:
        _check_capture(gzip.compress(body) if kind == PACKED_CAPTURE else body)


def _check_capture(data):
    for batch in read_capture(io.BytesIO(data)):
        try:
            batch.checked()
        except emu.Error as error:
            raise AssertionError("native code would walk off this batch") from error

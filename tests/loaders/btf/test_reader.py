import json
import subprocess

import needs
import pytest
from btf_builder import BtfBuilder
from loading import LOADING, fixture

from emu.errors import InputError
from emu.loaders.btf.reader import MAX_BTF_NESTING, Kind, read_btf
from emu.loaders.elf.reader import Elf


@pytest.fixture(params=["values.bpf.o", "values-big-endian.o"])
def btf(request):
    return fixture(request.param).btf


def test_type_names_are_spelled_as_in_c(btf):
    members = btf.members(btf.find("spellings", Kind.STRUCT).id)
    assert [btf.type_name(member.type_id) for member in members] == [
        "const char *const",
        "int *",
        "int (*)(void *, ...)",
        "char *(*[2])(void)",
        "short (*)[3]",
        "union hidden *",
        "int *restrict",
    ]


def test_members_of_anonymous_unions_are_in_place(btf):
    record = btf.find("record", Kind.STRUCT).id
    assert btf.member(record, "word").offset == btf.member(record, "bytes").offset == 36
    assert btf.member(record, "high")[2:] == (32 * 8 + 3, 13)
    assert btf.size_of(btf.member(record, "grid").type_id) == 8
    assert btf.size_of(btf.find("endpoint", Kind.VAR).id) == 12


def test_prototypes_and_tags(btf):
    scale = btf.find("scale", Kind.FUNC).id
    found = [(each.name, btf.type_name(each.type_id)) for each in btf.parameters(scale)]
    assert found == [("peer", "struct endpoint *"), ("factor", "long")]
    assert btf.type_name(btf.return_type(scale)) == "int"
    assert btf.pointee(btf.parameters(scale)[0].type_id).name == "endpoint"
    assert btf.find("marked", Kind.DECL_TAG).component == 1


def test_raw_and_elf_are_read_alike():
    data = (LOADING / "values.bpf.o").read_bytes()
    assert list(read_btf(bytes(Elf(data).section_named(".BTF").data))) == list(read_btf(data))


def test_an_old_style_bitfield_is_moved_to_its_member():
    builder = BtfBuilder()
    outer = builder.struct("outer", 4, [("bits", builder.integer(bits=3, offset=2), 8)])
    assert builder.btf().members(outer)[0][2:] == (10, 3)


@pytest.mark.parametrize(
    ("build", "ask"),
    [
        (lambda b: b.add(Kind.TYPEDEF, "loop", 1), "resolve"),
        (lambda b: b.add(Kind.PTR, "", 1), "type_name"),
        (lambda b: b.array(1, 2), "size_of"),
        (lambda b: b.struct("loop", 4, [("", 1, 0)]), "members"),
    ],
)
def test_cycles_are_refused(build, ask):
    builder = BtfBuilder()
    build(builder)
    with pytest.raises(InputError, match=f"cycle or nest more than {MAX_BTF_NESTING}"):
        getattr(builder.btf(), ask)(1)


def test_members_that_double_at_each_level_are_refused():
    builder = BtfBuilder()
    level = builder.struct("", 4, [("leaf", builder.integer(), 0)])
    for _ in range(40):
        level = builder.struct("", 4, [("", level, 0)] * 2)
    with pytest.raises(InputError, match="65,536 members"):
        builder.btf().members(level)


def test_refusals():
    builder = BtfBuilder()
    builder.add(25)
    for data, message in [
        (b"plain text, long enough for a header", "not BTF"),
        ((LOADING / "bare.o").read_bytes(), "no .BTF section"),
        (builder.data()[:-1], "cut short"),
        (builder.data()[:-1] + b"x", "split BTF"),
        (builder.data(), "unknown kind 25"),
    ]:
        with pytest.raises(InputError, match=message):
            len(read_btf(data))


def test_types_agree_with_bpftool():
    bpftool = needs.program("bpftool")
    for path in [LOADING / "values.bpf.o", *needs.debian_objects()[::4]]:
        dump = subprocess.run([bpftool, "-j", "btf", "dump", "file", path], capture_output=True)
        listed, btf = json.loads(dump.stdout)["types"], read_btf(path.read_bytes())
        assert len(btf) == len(listed) + 1
        for theirs in listed:
            ours = btf[theirs["id"]]
            assert (ours.kind.name, ours.name or "(anon)") == (theirs["kind"], theirs["name"])
            assert (ours.size, ours.length) == (theirs.get("size", 0), theirs.get("nr_elems", 0))
            assert ours.target == theirs.get("type_id", theirs.get("ret_type_id", 0))
            items = next(
                (theirs[key] for key in ("members", "params", "vars") if key in theirs), []
            )
            assert [each[1:] for each in ours.members] == [
                (
                    m["type_id"],
                    m.get("bits_offset", m.get("offset", 0) * 8),
                    m.get("bitfield_size", 0),
                )
                for m in items
            ]
            mask = (1 << 8 * max(ours.size, 4)) - 1  # bpftool extends the sign of every value
            assert [(name, value & mask) for name, value in ours.enumerators] == [
                (v["name"], v["val"] & mask) for v in theirs.get("values", [])
            ]

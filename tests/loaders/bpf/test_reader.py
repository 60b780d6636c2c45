import re
import struct
import subprocess

import needs
import pytest
from loading import COMPILED, LOADING, fixture, function, instruction, within

from emu.errors import InputError
from emu.loaders.bpf.reader import read_object
from emu.loaders.bpf.specs import Referent
from emu.loaders.elf.reader import Elf


def programs(description):
    return [each.name for each in description.functions if each.is_program]


def references(description, name):
    return [description.references[pc] for pc in within(description, name, description.references)]


def stored(description, reference, size=4):
    section = next(each for each in description.data if each.name == reference.name)
    return section.data.ljust(section.size, b"\0")[reference.offset :][:size]


def number(description, reference):
    order = "little" if description.little_endian else "big"
    return int.from_bytes(stored(description, reference), order)


def edited(name, section, edit):
    """A fixture in which `edit` has changed one section's bytes."""
    data = bytearray((LOADING / name).read_bytes())
    contents = Elf(bytes(data)).section_named(section).data
    start = data.index(contents)
    edit(memoryview(data)[start : start + len(contents)])
    return bytes(data)


def processed(tmp_path, name, *flags):
    output = tmp_path / "out.o"
    subprocess.run([needs.program("llvm-objcopy-19"), *flags, LOADING / name, output], check=True)
    return output.read_bytes()


@pytest.mark.parametrize("name", COMPILED)
def test_each_compiler_gives_the_same_description(name):
    description = fixture(name)
    assert description.little_endian == ("big" not in name)
    assert programs(description) == ["portable"]
    assert description.license == "GPL"
    assert {spec.name: spec[1:5] for spec in description.maps} == {
        "small": (2, 4, 8, 1),
        "large": (2, 4, 8, 9),
    }
    used = {each.symbol: each for each in description.references.values()}
    values = {
        each: number(description, used[each]) for each in ("first", "second", "third", "fourth")
    }
    assert values == {"first": 7, "second": 300, "third": 5, "fourth": 4000}
    called = [
        each for each in references(description, "portable") if each.referent is Referent.FUNCTION
    ]
    assert [each.name for each in called] == ["one", "twenty", "three_hundred"]
    assert all(each.offset == function(description, each.name).pc for each in called)


def test_static_function_that_is_not_first_in_text():
    description = fixture("calls.bpf.o")
    assert function(description, "twenty").pc > 0
    for caller in ("sum", "sum_again"):
        assert [each.name for each in references(description, caller)] == ["one", "twenty"]


def test_programs_of_one_section_with_symbols_out_of_order():
    symbols = Elf((LOADING / "calls.bpf.o").read_bytes()).read_symbols()
    a, b = (24 * [each.name for each in symbols].index(name) for name in ("first", "third"))

    def swap(table):
        table[a : a + 24], table[b : b + 24] = bytes(table[b : b + 24]), bytes(table[a : a + 24])

    description = read_object(edited("calls.bpf.o", ".symtab", swap))
    for value, name in enumerate(("first", "second", "third"), 1):
        found = function(description, name)
        assert (found.size, instruction(description, found.pc)[4]) == (16, value)


def test_a_callback_is_a_subprogram():
    description = fixture("calls.bpf.o")
    assert [each[:2] for each in references(description, "callback")] == [
        (Referent.FUNCTION, "add_index")
    ]
    assert not function(description, "add_index").is_program


def test_static_functions_in_a_programs_section():
    assert programs(fixture("beside.bpf.o")) == ["early", "between"]


def test_assembly_without_types_or_sizes():
    found = [
        (each.name, each.pc, each.size, each.is_program) for each in fixture("bare.o").functions
    ]
    assert found == [("entry", 0, 32, True), (".text+0x20", 32, 24, False)]


def test_btf_names_the_functions_of_a_stripped_object(tmp_path):
    description = read_object(processed(tmp_path, "beside.bpf.o", "--strip-all-gnu"))
    assert description.functions == fixture("beside.bpf.o").functions


def test_calls_divide_an_object_with_no_names_at_all(tmp_path):
    data = processed(tmp_path, "beside.bpf.o", "--strip-all-gnu", "-R", ".BTF", "-R", ".BTF.ext")
    functions = read_object(data).functions
    assert [each.pc for each in functions] == [0, function(fixture("beside.bpf.o"), "after").pc]
    assert sum(each.size for each in functions) == len(fixture("beside.bpf.o").code[0].data)


@pytest.mark.parametrize(
    ("program", "values"),
    [
        ("by_addend", [11, 22]),
        ("by_symbol", [44]),
        ("by_both", [77]),
        ("from_config", [99]),
        ("from_bss", [0]),
    ],
)
def test_an_address_is_symbol_value_plus_addend(program, values):
    description = fixture("globals.bpf.o")
    assert [number(description, each) for each in references(description, program)] == values


def test_two_literals_stay_distinct():
    description = fixture("globals.bpf.o")
    found = [stored(description, each) for each in references(description, "two_literals")]
    assert found == [b"left", b"righ"]


def test_every_data_section_loads():
    assert {each.name: each.writable for each in fixture("globals.bpf.o").data} == {
        ".data": True,
        ".bss": True,
        ".rodata": False,
        ".rodata.config": False,
        ".rodata.str1.1": False,
    }


@pytest.mark.parametrize(
    ("name", "values"), [("pointers.bpf.o", [10, 20, 40]), ("compilers/gcc.o", [300, 4000])]
)
def test_pointers_in_data(name, values):
    description = fixture(name)
    pointers = next(each.pointers for each in description.data if each.name == ".data")
    assert [number(description, target) for _, target in pointers[: len(values)]] == values


def test_initialised_maps():
    maps = {spec.name: spec for spec in fixture("maps.bpf.o").maps}
    assert [(slot, each.name) for slot, each in maps["outer"].initial] == [
        (0, "cell_a"),
        (2, "cell_b"),
    ]
    assert maps["outer"].inner[1:5] == (2, 4, 8, 1)
    assert [(slot, each.name) for slot, each in maps["jumps"].initial] == [(1, "callee")]
    assert (maps["jumps"].value_size, maps["jumps"].inner) == (4, None)


def test_static_maps_are_found_by_offset():
    found = references(fixture("static_maps.bpf.o"), "static_maps")
    assert [each[:2] for each in found] == [(Referent.MAP, "hidden_a"), (Referent.MAP, "hidden_b")]


def test_maps_as_tc_defines_them():
    description = fixture("legacy.bpf.o")
    maps = {spec.name: spec for spec in description.maps}
    assert maps["flows"][1:6] == (1, 2, 8, 64, 1)
    assert description.btf.type_name(maps["flows"].key_type_id) == "__u16"
    assert [(slot, each.name) for slot, each in maps["jumps"].initial] == [(2, "callee")]
    assert [(slot, each.name) for slot, each in maps["outer"].initial] == [(1, "inner")]
    assert maps["outer"].inner == maps["inner"]


def test_variables_whose_btf_offsets_are_all_zero():
    description = fixture("compilers/gcc-g.o")
    assert {each.offset for each in description.btf.find(".data").members} == {0}
    variables = {each.name: each for each in description.data[0].variables}
    assert len({each.offset for each in variables.values()}) == 6
    assert description.btf.type_name(variables["wide"].type_id) == "volatile long int"


def test_externs():
    assert {each.name: each[1:5] for each in fixture("externs.bpf.o").externs} == {
        "LINUX_KERNEL_VERSION": (".kconfig", False, False, 4),
        "CONFIG_ABSENT": (".kconfig", False, True, 8),
        "bpf_prog_active": (".ksyms", False, False, 4),
        "untyped_symbol": (".ksyms", False, True, 0),
        "bpf_rcu_read_lock": (".ksyms", True, False, 0),
        "optional_kfunc": (".ksyms", True, True, 0),
    }


def test_an_undefined_symbol_of_any_kind_is_an_extern():
    data = (LOADING / "externs.bpf.o").read_bytes()
    table = bytes(next(each for each in Elf(data).sections if each.kind == "SYMTAB").data)
    changed = bytearray(table)
    for at in range(24, len(table), 24):
        changed[at + 4] |= 6 * (table[at + 6 : at + 8] == bytes(2))  # STT_TLS
    externs = read_object(data.replace(table, changed)).externs
    assert changed != table and externs == fixture("externs.bpf.o").externs


def test_without_btf_a_called_extern_is_a_function(tmp_path):
    description = read_object(processed(tmp_path, "externs.bpf.o", "-R", ".BTF", "-R", ".BTF.ext"))
    functions = {each.name for each in description.externs if each.is_function}
    assert functions == {"bpf_rcu_read_lock", "optional_kfunc"}


def test_linked_objects_keep_statics_apart_and_replace_weak_functions():
    description = fixture("linked.o")
    values = [
        number(description, *references(description, name)) for name in ("helper", "helper.2")
    ]
    assert values == [10, 20]
    call = references(description, "linked")[-1]
    assert (call.name, *struct.unpack_from("<4xi", instruction(description, call.offset))) == (
        "overridden",
        6000,
    )


def test_lines_quote_the_source():
    description = fixture("compilers/big-endian-g.o")
    source = (LOADING / "compilers" / "portable.c").read_text().splitlines()
    lines = [each for each in description.lines if each.line]
    assert len(lines) > 5
    assert all(
        each.file.endswith("portable.c") and each.text == source[each.line - 1] for each in lines
    )


def test_btf_maps_without_btf_ask_for_it(tmp_path):
    with pytest.raises(InputError, match=r"'cell_a'.*-g"):
        read_object(processed(tmp_path, "maps.bpf.o", "-R", ".BTF", "-R", ".BTF.ext"))


def test_refusals():
    data = (LOADING / "calls.bpf.o").read_bytes()
    for damaged, message in [
        (b"hello", "not an ELF file"),
        (data[:40], "cut short"),
        (data[:-9], "cut short"),
        (data[:18] + b"\x3e" + data[19:], "X86_64"),
        (edited("calls.bpf.o", ".relxdp", lambda table: table.__setitem__(0, 1)), "neither a call"),
        (
            edited("pointers.bpf.o", ".rel.data", lambda table: table.__setitem__(8, 3)),
            "not a 64-bit",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            read_object(damaged)


def test_debians_objects_agree_with_readelf():
    readelf = needs.program("llvm-readelf-19")
    for path in needs.debian_objects():
        description = read_object(path.read_bytes())
        listing = subprocess.run([readelf, "-srW", path], capture_output=True, text=True).stdout
        starts = {section.name: section.pc for section in description.code}
        symbols = re.findall(r"(\w{16}) +(\d+) FUNC .* (\S+)$", listing, re.MULTILINE)
        assert {(name, int(value, 16), int(size)) for value, size, name in symbols} == {
            (each.name, each.pc - starts[each.section], each.size) for each in description.functions
        }
        relocated = {}
        for section, table in re.findall(r"section '\.rel(\S+)'.*\n.*\n((?:.+\n)*)", listing):
            for offset, *_, symbol in map(
                str.split, table.splitlines() if section in starts else ()
            ):
                relocated[starts[section] + int(offset, 16)] = symbol
        assert relocated.keys() == description.references.keys()
        for pc, reference in description.references.items():
            assert relocated[pc] in (reference.name, reference.symbol, ".text")

"""Loading a program, and the program as clients hold it."""

from __future__ import annotations

import hashlib
import struct
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from emu.ebpf.api.steps import Do
from emu.ebpf.isa import helper_numbers
from emu.ebpf.isa.table import SLOT
from emu.ebpf.maps.array import Array
from emu.ebpf.maps.references import ProgramArray
from emu.ebpf.runtime.code import Code
from emu.ebpf.runtime.errno import E2BIG, EACCES, EINVAL, EPROTO
from emu.ebpf.runtime.program_types import type_of_section
from emu.ebpf.syscall import code as pseudo
from emu.ebpf.syscall import steps
from emu.ebpf.syscall.client import (
    Client,
    Refusal,
    Struct,
    no_model,
    object_name,
    require,
    write_log,
)
from emu.ebpf.syscall.loaded import Loaded
from emu.ebpf.syscall.maps import HeldMap
from emu.ebpf.syscall.objects import Held, Objects
from emu.ebpf.syscall.sources import Finder
from emu.ebpf.syscall.types import HeldTypes, Types
from emu.errors import InputError
from emu.loaders.bpf.functions import CALL

_LOAD = Struct(
    "I:type,slots Q:code,license I:log_level,log_size Q:log I:version,flags 16s:name "
    "I:ifindex,attach_type,btf,function_size Q:functions I:function_count,line_size Q:lines "
    "I:line_count,target,target_owner,relocation_count Q:descriptors,relocations "
    "I:relocation_size,log_true_size,token,descriptor_count"
)
_BIND = Struct("I:program,map,flags")
_MOST_SLOTS, _KNOWN_FLAGS = 1_000_000, 0xFF
# A section's name for each of Linux's program types, from 1, and for the kinds of tracing.
_SECTIONS = (
    "socket kprobe classifier action tracepoint xdp perf_event cgroup/skb cgroup/sock lwt_in "
    "lwt_out lwt_xmit sockops sk_skb cgroup/dev sk_msg raw_tp cgroup/connect4 lwt_seg6local "
    "lirc_mode2 sk_reuseport flow_dissector cgroup/sysctl raw_tp.w cgroup/getsockopt fentry "
    "struct_ops freplace lsm sk_lookup syscall netfilter"
)
_TRACING = {23: "tp_btf", 25: "fexit", 26: "fmod_ret", 28: "iter"}
_KERNEL_STRUCTS = {"bpf_map", "task_struct", "sk_buff", "sock"}  # others are reached from these
_TARGET_PREFIXES = ("btf_trace_", "bpf_lsm_", "bpf_iter_")


class HeldProgram(Held):
    kind = "bpf-prog"
    info_layout = Struct(
        "I:type,id 8s:tag I:jited_len,xlated_len Q:jited,xlated,load_time I:uid,map_count "
        "Q:map_ids 16s:name I:ifindex,is_gpl Q:netns_dev,netns_ino I:ksym_count,length_count "
        "Q:ksyms,lengths I:btf_id,function_size Q:functions I:function_count,line_count "
        "Q:lines,jited_lines I:jited_line_count,line_size,jited_line_size,tag_count "
        "Q:tags,run_time,run_count,misses I:verified,target_btf,target,padding"
    )
    run_time = run_count = 0

    def __init__(
        self, given: Any, step: steps.LoadProgram, types: HeldTypes | None, maps: dict[int, HeldMap]
    ) -> None:
        self.type, self.name, self.step, self.types = given.type, given.name, step, types
        self.maps, self._sites = list(dict.fromkeys(maps.values())), maps
        self.is_gpl, self._load_time = False, time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def holds(self) -> Iterable[Held]:
        return filter(None, (self.types, *self.maps))

    def info(self, client: Client, asked: Any) -> dict[str, Any]:
        step, shown, hashed = self.step, bytearray(self.step.code), bytearray(self.step.code)
        for pc, held in self._sites.items():
            struct.pack_into("<I", shown, pc + 4, held.id)
            hashed[pc + 4 : pc + 8] = hashed[pc + 12 : pc + 16] = bytes(4)
        client.write(asked.xlated, bytes(shown[: asked.xlated_len]))
        for address, room, rows in (
            (asked.map_ids, asked.map_count, [[held.id] for held in self.maps]),
            (asked.functions, asked.function_count, step.functions),
            (asked.lines, asked.line_count, step.lines),
        ):
            client.write(address, b"".join(struct.pack(f"<{len(r)}I", *r) for r in rows[:room]))
        return {
            **{name: getattr(asked, name) for name in ("xlated", "map_ids", "functions", "lines")},
            **{name: getattr(self, name) for name in ("type", "id", "name", "is_gpl")},
            "tag": hashlib.sha256(hashed).digest()[:8],
            "xlated_len": len(shown),
            "load_time": self._load_time,
            "map_count": len(self.maps),
            "btf_id": self.types.id if self.types else 0,
            "function_size": 8,
            "function_count": len(step.functions),
            "line_size": 16,
            "line_count": len(step.lines),
            "run_time": self.run_time,
            "run_count": self.run_count,
        }


class Programs:
    def __init__(
        self, client: Client, objects: Objects, types: Types, loaded: Loaded, do: Do
    ) -> None:
        self._client, self._objects, self._types, self._loaded = client, objects, types, loaded
        self._do, self._finder, self._copies = do, Finder(), Counter[str]()

    def load(self) -> int:
        client, given = self._client, self._client.arguments(_LOAD)
        require(not given.flags & ~_KNOWN_FLAGS and not given.token)
        licence = client.text(given.license)
        require(0 < given.slots <= _MOST_SLOTS, E2BIG)
        require(bool(given.log) == bool(given.log_size) and (given.log_level or not given.log))
        self._objects.tidy()
        try:
            held, code = self._read(given)
            _check(code)
        except InputError as error:
            write_log(client, given.log, given.log_size, str(error))
            raise Refusal(EACCES if isinstance(error, _Unsafe) else EINVAL) from None
        tables = [each for each in held.maps if isinstance(each.map, ProgramArray)]
        require(all(table.program_type in (None, held.type) for table in tables))
        for table in tables:
            table.program_type = held.type
        if given.log_level & 3:
            write_log(client, given.log, given.log_size, "emu has no verifier")
        held.is_gpl = licence.startswith((b"GPL", b"Dual "))
        self._copies[name := code.entry_points[0]] += 1
        held.step.label = name if self._copies[name] == 1 else f"{name}#{self._copies[name]}"
        # Libraries load many programs to probe for features. Tools see those only if they run.
        if code.source.lines:
            for data in (
                () if self._loaded.files.knows(code) else self._finder.search(client.thread, code)
            ):
                self._do(steps.AddObjectFile(data=data))
            self.pc_of(held)
        return self._objects.open(self._objects.add(held))

    def pc_of(self, held: HeldProgram) -> int:
        """It is put into the kernel, if it is not there yet."""
        step = held.step
        if step.label not in self._loaded.programs:
            type, names = type_of_section(step.section), held.types and held.types.btf.ids_by_name
            is_tracing = type and type.is_tracing
            if step.relocations or (names and (is_tracing or _KERNEL_STRUCTS & names.keys())):
                self._types.share_host()
            step.btf = self._types.number_for_step(held.types)
            self._do(step)
        return self._loaded.programs[step.label].code.source.functions[0].pc

    def bind(self) -> int:
        given = self._client.arguments(_BIND)
        require(not given.flags)
        held = self._objects.at(given.program, HeldProgram)
        held.maps = list(dict.fromkeys([*held.maps, self._objects.at(given.map, HeldMap)]))
        return 0

    def _read(self, given: Any) -> tuple[HeldProgram, Code]:
        name, section = object_name(given.name) or "program", self._section(given)
        code = self._client.read(given.code, given.slots * SLOT)
        has_types = given.function_count or given.line_count or given.relocation_count
        types = self._objects.at(given.btf, HeldTypes) if has_types else None
        names, maps = self._resolve(given, code)
        step = steps.LoadProgram(
            label=name,
            name=name,
            section=section,
            code=code,
            btf=0,
            functions=self._records(given.functions, given.function_count, given.function_size, 2),
            lines=self._records(given.lines, given.line_count, given.line_size, 4),
            relocations=self._records(
                given.relocations, given.relocation_count, given.relocation_size, 4
            ),
            names=names,
        )
        by_name = {held.map.name: held.map for held in maps.values()}
        described = pseudo.describe(step, types.btf if types else None, by_name)
        return HeldProgram(given, step, types, maps), described

    def _section(self, given: Any) -> str:
        sections = _SECTIONS.split()
        require(0 < given.type <= len(sections))
        if (section := sections[int(given.type) - 1]) == "fentry":
            section = _TRACING.get(given.attach_type, section)
        if type_of_section(section) is None:
            raise no_model(f"a {section} program")
        if given.target_owner or given.ifindex:
            raise no_model("a program that is loaded for another program, a module or a device")
        if section == "struct_ops" or not given.target:
            require(section not in ("fentry", "lsm", *_TRACING.values()))
            return section
        target = self._types.host_name(given.target)
        for prefix in _TARGET_PREFIXES:
            target = target.removeprefix(prefix)
        return f"{section}/{target}"

    def _resolve(self, given: Any, code: bytes) -> tuple[list[list[Any]], dict[int, HeldMap]]:
        """The name for each descriptor and kernel type in the code, and its maps by pc."""
        names, maps = list[list[Any]](), {}
        for pc, kind, number, extra in pseudo.pseudo_operands(code):
            if kind in (pseudo.KSYM, pseudo.KFUNC):
                if extra:
                    raise no_model("a symbol of a kernel module")
                names.append([pc, self._types.host_name(number) if number else "unknown_kfunc"])
            elif kind != pseudo.FUNCTION:
                if kind in (pseudo.MAP_INDEX, pseudo.MAP_INDEX_VALUE):
                    require(given.descriptors, EPROTO)
                    (number,) = struct.unpack(
                        "<i", self._client.read(given.descriptors + 4 * number, 4)
                    )
                maps[pc] = held = self._map_at(given, number)
                names.append([pc, held.map.name])
                if kind in (pseudo.MAP_VALUE, pseudo.MAP_INDEX_VALUE):
                    is_lone = isinstance(held.map, Array) and held.map.max_entries == 1
                    if not (is_lone and 0 <= extra < held.map.value_size):
                        raise InputError(f"invalid access to map value pointer, off={extra}")
        return names, maps

    def _map_at(self, given: Any, descriptor: int) -> HeldMap:
        try:
            return self._objects.at(descriptor, HeldMap)
        except Refusal:
            text = f"fd {descriptor} is not pointing to valid bpf_map"
            write_log(self._client, given.log, given.log_size, text)
            raise

    def _records(self, address: int, count: int, size: int, words: int) -> list[list[int]]:
        if not count:
            return []
        require(4 * words <= size <= 252 and count <= _MOST_SLOTS)
        data = self._client.read(address, count * size)
        return list(map(list, struct.iter_unpack(f"<{words}I{size - 4 * words}x", data)))


class _Unsafe(InputError):
    pass


def _check(code: Code) -> None:
    """That it is well formed, and that its first block can run. Libraries read Linux's words."""
    for pc, problem in code.problems.items():
        raise InputError(f"instruction {pc // SLOT}: {problem}")
    has_result = False
    for ins in code.image.routines[0].blocks[0].instructions:
        has_result |= "r0" in ins.writes or ins.is_call
        if ins.is_return and not has_result:
            raise _Unsafe("R0 !read_ok")
        number = int.from_bytes(ins.raw[4:8], "little")
        if ins.raw[:2] == bytes([CALL, 0]) and number not in helper_numbers.SIGNATURES:
            raise InputError(f"invalid func unknown#{number}")

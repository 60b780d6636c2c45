"""Programs that call any helper, with plausible and wild arguments, on maps of every type.

A fault ends an invocation, so a program is a row of scenes, and each invocation plays the next.
The scenes share the maps and a global buffer.
"""

import functools

import bpf_code as b
import helper_hints as hints
from btf_builder import BtfBuilder
from mutations import EDGES

from emu.ebpf.isa.helper_numbers import SIGNATURES
from emu.ebpf.kernel.catalogue import all_models
from emu.ebpf.maps.kinds import KINDS, NO_PREALLOC
from emu.ebpf.program import BpfProgram
from emu.loaders.bpf.specs import (
    BpfObject,
    CodeSection,
    DataSection,
    Extern,
    Function,
    MapSpec,
    Reference,
    Referent,
    Variable,
)
from emu.loaders.btf.reader import Kind

SCENE_BYTES = 80
_CALLS_IN_SCENE = 5
_CONTEXT, _RESULT, _MADE, _BUFFER = 6, 7, 8, 9  # registers
_TEXT_BYTES = 16
_NUMBERS = {signature.name: number for number, signature in SIGNATURES.items()}


@functools.cache
def _families():
    """For each helper, those whose models share its module. Some have no model."""
    modules = dict.fromkeys(_NUMBERS, "")
    modules |= {name: model.function.__module__ for name, model in sorted(all_models().items())}
    return {name: [n for n in modules if modules[n] == module] for name, module in modules.items()}


def focus(choices):
    """The helper that a program's scenes are about."""
    names = list(_families())
    return names[int.from_bytes(choices[:2]) % len(names)]


def build(choices):
    """A program, and how many scenes it has."""
    scenes = [choices[at : at + SCENE_BYTES] for at in range(2, len(choices), SCENE_BYTES)]
    code = _Code(focus(choices))
    code.main(scenes)
    main_size = len(code.data)
    code.callback(choices[-SCENE_BYTES // 2 :])
    functions = [
        Function("main", "fuzz", 0, main_size, True),
        Function("callback", "fuzz", main_size, len(code.data) - main_size, False),
    ]
    references = {
        pc: to._replace(offset=main_size) if to.referent is Referent.FUNCTION else to
        for pc, to in code.references.items()
    }
    kfuncs = sorted({to.name for to in references.values() if to.referent is Referent.EXTERN})
    variables = [Variable("scene", 0, 8), Variable("buffer", 8, hints.BUFFER_BYTES)]
    content = bytes(8) + hints.BUFFER_START + choices[-64:]
    texts = b"".join(text.ljust(_TEXT_BYTES, b"\0") for text in hints.CONSTANT_TEXTS) + choices[-8:]
    data = [
        DataSection(".data", 8 + hints.BUFFER_BYTES, content, True, variables),
        DataSection(".rodata", len(texts) + 8, texts, False),
    ]
    btf, maps = _maps()
    source = BpfObject(
        True,
        [CodeSection("fuzz", 0, bytes(code.data))],
        functions,
        references,
        data=data,
        maps=maps,
        externs=[Extern(name, ".ksyms", True, False) for name in kfuncs],
        btf=btf,
    )
    return BpfProgram("fuzz", choices, source, is_raw=False), len(scenes)


@functools.cache
def _maps():
    """One map of each type, named after it. Hash and array values hold a timer, lock and kptr."""
    types = BtfBuilder()
    integer = types.integer()
    kptr = types.add(Kind.PTR, "", types.add(Kind.TYPE_TAG, "kptr", integer))
    fields = [
        ("timer", types.struct("bpf_timer", 16, []), 0),
        ("lock", types.struct("bpf_spin_lock", 4, []), 128),
        ("owned", kptr, 192),
    ]
    value_type, maps = types.struct("value", 40, fields), []
    for number, kind in KINDS.items():
        key, value = (
            next(size for size in (wanted, 8, 4, 0) if size in sizes)
            for wanted, sizes in ((4, kind.key_sizes), (40, kind.value_sizes))
        )
        is_storage = kind.name.endswith("storage")
        flags = kind.flags & NO_PREALLOC if is_storage or kind.name in ("lpm_trie", "rhash") else 0
        spec = MapSpec(kind.name, number, key, value, 0 if is_storage else 2, flags)
        if kind.name in ("hash", "array", "lru_hash"):
            spec = spec._replace(value_type_id=value_type)
        if kind.name.endswith("of_maps"):
            spec = spec._replace(inner=maps[0], initial=[(0, Reference(Referent.MAP, "hash"))])
        if kind.name == "prog_array":
            spec = spec._replace(initial=[(0, Reference(Referent.FUNCTION, "main"))])
        maps.append(spec)
    return types.btf(), maps


class _Code:
    def __init__(self, helper):
        self._focus = helper
        self.data, self.references, self._choices = bytearray(), {}, iter(())

    def main(self, scenes):
        self.data += b.copy(_CONTEXT, 1) + b.mov(_RESULT, 0) + b.mov(_MADE, 0)
        self._address(_BUFFER, Referent.DATA, ".data", 8)
        self.data += b.load(8, 0, _BUFFER, -8) + b.add(0, 1) + b.store(8, _BUFFER, -8, 0)
        for number, scene in enumerate(scenes, 1):
            branch_at = len(self.data)
            self.data += bytes(8)
            self._scene(scene, _CALLS_IN_SCENE)
            length = (len(self.data) - branch_at) // 8 - 1
            self.data[branch_at : branch_at + 8] = b.branch(b.JNE, 0, number, length)
        self.data += b.EXIT

    def callback(self, choices):
        self.data += b.mov(0, 0) + b.mov(_CONTEXT, 0) + b.copy(_RESULT, 3) + b.copy(_MADE, 1)
        self._address(_BUFFER, Referent.DATA, ".data", 8)
        self._scene(choices, sum(choices[-1:]) % 4)

    def _scene(self, choices, calls):
        self._choices, family = iter(choices), _families()[self._focus]
        if calls:
            self._call("bpf_" + self._choose(hints.suited(hints.MAKERS, self._focus)))
            self.data += b.copy(_MADE, 0)
        for _ in range(calls - 1):
            related, other = self._choose(family), focus(bytes([self._byte(), self._byte()]))
            self._call(self._choose((self._focus,) * 3 + (related,) * 4 + (other,)))
            self._use_result()
        self.data += b.EXIT

    def _call(self, name):
        model = all_models().get(name)
        annotated = list(model.function.__annotations__)[:-1] if model else []
        parameters = annotated[len(annotated) - model.arguments :] if model else ()
        if name == "bpf_tail_call":
            parameters = ("ctx", "handle", "index")
        for register, parameter in enumerate(parameters, 1):
            self._argument(register, parameter, name)
        if name in _NUMBERS:
            self.data += b.helper(_NUMBERS[name])
        else:
            self.references[len(self.data)] = Reference(Referent.EXTERN, name, 0, name)
            self.data += b.call(-1)

    def _argument(self, register, parameter, helper):
        how, which = self._byte(), self._byte()
        if how >= 245:
            parameter = ("ctx", "handle", "callback", "key", "record", "wild", "wild")[how % 7]
        in_place = "dynptr" in helper or "fib" in helper or how % 8 == 7
        if parameter in hints.CONTEXTS:
            self.data += b.copy(register, _CONTEXT)
        elif parameter == "handle":
            names = hints.suited(hints.MAPS, helper) if how < 220 else []
            names = names or [kind.name for kind in KINDS.values()]
            self._address(register, Referent.MAP, names[which % len(names)])
        elif parameter == "callback":
            self._address(register, Referent.FUNCTION, "callback")
        elif parameter in hints.TEXTS:
            offset = which % (len(hints.CONSTANT_TEXTS) + 1) * _TEXT_BYTES
            self._address(register, Referent.DATA, ".rodata", offset)
        elif parameter in hints.RESULTS and not (in_place and parameter in hints.POINTERS):
            usual = 16 if "spin" in helper else 24 if "kptr" in helper else 0
            self.data += b.copy(register, _MADE if how < 200 else _RESULT)
            self.data += b.add(register, usual if which < 230 else which % 32)
        elif parameter in hints.POINTERS:
            usual = hints.POINTERS[parameter]
            base, offset = (10, -128) if how % 16 == 2 else (_BUFFER, usual)
            self.data += b.copy(register, base)
            self.data += b.add(register, offset if how < 210 else 2 * which)
        elif parameter == "wild" or how >= 225:
            self.data += b.wide(register, EDGES[which % len(EDGES)])
        elif parameter == "flags":
            self.data += b.mov(register, (0, 0, 0, 0, 1, 2, 1 << which % 12, which)[how % 8])
        else:
            number = hints.NUMBERS[which % len(hints.NUMBERS)] if how < 200 else which
            self.data += b.mov(register, number)

    def _use_result(self):
        """Keep it; now and then, go through it or through the context."""
        self.data += b.copy(_RESULT, 0) + b.store(8, _BUFFER, hints.BUFFER_BYTES - 8, 0)
        how, offset = self._byte(), self._byte()
        size, base = 1 << how % 4, (_RESULT, _MADE, _CONTEXT, _BUFFER, _BUFFER)[how % 5]
        offset = (offset if base in (_CONTEXT, _BUFFER) else offset % 40) // size * size
        if how > 245:
            self.data += b.load(4, _MADE, _CONTEXT, offset // 4 * 4)
        elif how > 230:
            self.data += b.load(size, 0, base, offset) + b.store(8, _BUFFER, hints.RANDOM, 0)
        elif how > 210:
            self.data += b.store_imm(size, base, offset, self._choose(EDGES))

    def _address(self, register, referent, name, offset=0):
        self.references[len(self.data)] = Reference(referent, name, offset, name)
        self.data += b.wide(register, 0)

    def _byte(self):
        return next(self._choices, 0)

    def _choose(self, options):
        return options[self._byte() % len(options)]

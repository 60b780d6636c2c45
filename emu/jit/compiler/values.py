"""Values inside one function: their conversions, their places in memory, and failing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from emu.jit.language import runtime
from emu.jit.language.kinds import (
    BOOL,
    BYTE,
    CONSTANT,
    INT,
    NONE,
    OBJECT,
    WORD,
    Group,
    Integer,
    Kind,
    Reference,
    Signature,
    View,
)
from emu.jit.language.raw import External
from emu.jit.language.records import Flat, Record
from emu.jit.language.scope import Scope
from emu.jit.machine.ir import DATA, LIKELY, LINKS, UNLIKELY, Function, Module, Operand

VIEW = "{ptr, i64}"


class Unsupported(Exception):
    """The statement that is being translated adds where it is."""


class Value(NamedTuple):
    kind: Kind
    of: Any  # an operand; for a CONSTANT, the object; for a Group, a tuple of values


def constant(thing: object) -> Value:
    return Value(CONSTANT, thing)


class Surroundings(Protocol):
    scope: Scope
    module: Module
    resolve: Callable[..., int]

    def call(
        self, out: "Values", function: Any, owner: Reference | None, arguments: Sequence[Value]
    ) -> Value:
        """Of a compiled function, or with `owner` a method."""


def type_of(kind: Kind) -> str:
    match kind:
        case Integer():
            return "i1" if kind == BOOL else "i128"
        case Group():
            return f"{{{', '.join(map(type_of, kind.parts))}}}"
    return VIEW if isinstance(kind, View) else "{}" if kind == NONE else "ptr"


def named(kind: Kind) -> str:
    match kind:
        case Integer():
            return "a bool" if kind == BOOL else "an int"
        case View():
            return (
                f"{'an' if kind.writable else 'a read-only'} array of {kind.item.bits}-bit numbers"
            )
        case Reference():
            return f"a {kind.target.__name__}"
        case Group():
            return f"a tuple of {len(kind.parts)}"
    return kind.name


def natural(value: Value) -> Kind:
    """The kind of a variable that would hold it."""
    thing = value.of
    if isinstance(value.kind, Group):
        return Group(tuple(map(natural, thing)))
    if value.kind != CONSTANT:
        return value.kind
    if isinstance(thing, int):
        return BOOL if isinstance(thing, bool) else INT
    if isinstance(thing, tuple):
        return Group(tuple(natural(constant(part)) for part in thing))
    if isinstance(thing, bytes):
        return View(BYTE, False)
    if isinstance(thing, memoryview):
        return View(Integer(8 * thing.itemsize, thing.format.islower()), not thing.readonly)
    if isinstance(thing, Flat):
        return Reference(type(thing), True)
    return NONE if thing is None else OBJECT


class Values:
    def __init__(self, around: Surroundings) -> None:
        self.around, self.scope, self.module = around, around.scope, around.module
        self.code = Function()
        self.on_failure = "failed"  # the label to go to with an exception pending

    def operand(self, value: Value, kind: Kind) -> Operand:
        """`value` as one of `kind`."""
        code, given, thing = self.code, natural(value), value.of
        is_constant = value.kind == CONSTANT
        match kind, given:
            case Integer(), Integer() if is_constant and kind != BOOL:
                if not -1 << 127 <= thing < 1 << 127:
                    raise Unsupported(f"{thing:#x} needs more than 127 bits")
                return str(int(thing))
            case Integer(), Integer() if given == BOOL:
                bit = str(int(thing)) if is_constant else thing
                return code.widen(bit, 1, 1 if kind == BOOL else 128)
            case Integer(), Integer() if kind != BOOL:
                return str(thing)
            case View(), View() if kind.item == given.item and kind.writable <= given.writable:
                if is_constant:
                    thing = self.view(self._content(thing), str(len(thing)), kind).of
                return str(thing)
            case Reference(), Reference() if issubclass(given.target, kind.target):
                return self._content(thing) if is_constant else str(thing)
            case Reference(), _ if given == NONE:
                return "null"
            case Group(), Group() if len(kind.parts) == len(given.parts):
                pairs = zip(self.parts(value), kind.parts, strict=True)
                return code.gather(type_of(kind), *(self.typed(*pair) for pair in pairs))
            case _ if kind == given == NONE:
                return "zeroinitializer"
            case _ if kind == OBJECT and (is_constant or given == OBJECT):
                return self._object(thing) if is_constant else str(thing)
        raise Unsupported(f"{named(given)} stands where {named(kind)} is needed")

    def typed(self, value: Value, kind: Kind) -> str:
        return f"{type_of(kind)} {self.operand(value, kind)}"

    def value(self, kind: Kind, operand: Operand) -> Value:
        """The way back from `operand`."""
        if isinstance(kind, Group):
            parts = enumerate(kind.parts)
            whole = type_of(kind), operand
            return Value(kind, tuple(self.value(k, self.code.part(*whole, n)) for n, k in parts))
        if kind == NONE:
            return constant(None)
        return Value(INT if isinstance(kind, Integer) and kind != BOOL else kind, operand)

    def parts(self, value: Value) -> Sequence[Value]:
        if not isinstance(natural(value), Group):
            raise Unsupported(f"{named(natural(value))} is no tuple")
        return list(map(constant, value.of)) if value.kind == CONSTANT else list(value.of)

    def truth(self, value: Value) -> Operand:
        kind = value.kind
        if kind == CONSTANT:
            return str(int(bool(value.of)))
        if isinstance(kind, Integer):
            return str(value.of) if kind == BOOL else self.code.value(f"icmp ne i128 {value.of}, 0")
        if isinstance(kind, View):
            return self.truth(self.opened(value)[2])
        if isinstance(kind, Reference) and not {"__len__", "__bool__"} & {*dir(kind.target)}:
            return self.code.value(f"icmp ne ptr {value.of}, null")
        raise Unsupported(f"{named(kind)} cannot be a condition; compare it with None")

    def whole(self, value: Value, what: str) -> int:
        """A number that must be known while compiling."""
        if value.kind != CONSTANT or not isinstance(value.of, int):
            raise Unsupported(f"{what} must be a constant")
        return value.of

    # Words and memory.

    def word(self, value: Value, bits: int = 64) -> Operand:
        if bits == 1:
            return self.truth(value)
        return self.code.narrow(self.operand(value, INT), bits, 128)

    def number(self, word: Operand, kind: Integer = WORD) -> Value:
        if kind == BOOL:
            return Value(BOOL, word)
        return Value(INT, self.code.widen(word, kind.bits, 128, signed=kind.signed))

    def pointer(self, address: Value) -> Operand:
        return self.code.value(f"inttoptr i64 {self.word(address)} to ptr")

    def address(self, pointer: Operand) -> Value:
        return self.number(self.code.value(f"ptrtoint ptr {pointer} to i64"))

    def view(self, start: Operand, length: Operand, kind: View) -> Value:
        return Value(kind, self.code.gather(VIEW, f"ptr {start}", f"i64 {length}"))

    def opened(self, value: Value) -> tuple[View, Operand, Value]:
        """A view's kind, start and length. A constant tuple of numbers serves as one."""
        kind = natural(value)
        if value.kind == CONSTANT and isinstance(kind, Group) and {*kind.parts} == {INT}:
            signed = min(value.of) < 0
            data = b"".join(n.to_bytes(8, "little", signed=signed) for n in value.of)
            length = constant(len(value.of))
            return View(Integer(64, signed), False), self.module.constant(data), length
        if not isinstance(kind, View):
            raise Unsupported(f"{named(kind)} is no array")
        both = self.operand(value, kind)
        return kind, self.code.part(VIEW, both, 0), self.number(self.code.part(VIEW, both, 1))

    def read(self, place: Operand, kind: Kind, memory: str = DATA) -> Value:
        code = self.code
        if not isinstance(kind, Integer):
            return Value(kind, code.load(place, memory, type_of(kind)))
        loaded = code.load(place, memory, f"i{8 * kind.size}")
        return self.number(code.value(f"icmp ne i8 {loaded}, 0") if kind == BOOL else loaded, kind)

    def write(self, place: Operand, kind: Kind, value: Value, memory: str = DATA) -> None:
        if isinstance(kind, Integer):
            bits = self.code.widen(self.word(value, kind.bits), kind.bits, 8 * kind.size)
            self.code.store(place, bits, memory, f"i{8 * kind.size}")
        else:
            self.code.store(place, self.operand(value, kind), memory, type_of(kind))

    def _content(self, thing: object) -> Operand:
        if isinstance(thing, bytes):
            return self.module.constant(thing)
        return self.module.memory(self.scope.symbol(thing, content=True))

    def _object(self, thing: object) -> Operand:
        if isinstance(thing, int | str | bytes | None):
            thing = self.scope.look("literal", runtime, (type(thing).__name__, thing))[1]
        return self.module.memory(self.scope.symbol(thing))

    # Calls, and failing.

    def require(self, condition: Operand, error: type[Exception], message: str) -> None:
        with self.code.when(self.code.value(f"xor i1 {condition}, true"), UNLIKELY):
            kind = self._object(self.scope.look("global", self.support("pending"), error.__name__))
            text = self.module.constant(message.encode() + b"\0")
            raiser = self.module.function("PyErr_SetString")
            self.code.do(f"call void {raiser}(ptr {kind}, ptr {text}) cold")
            self.code.jump(self.on_failure)

    def support(self, name: str) -> Any:
        return self.scope.look("attribute", runtime, name)

    def run(self, name: str, *arguments: Value) -> Value:
        """Call a function of `runtime`."""
        function = self.support(name)
        if isinstance(function, External):
            return self.call_external(function, arguments)
        return self.around.call(self, function, None, arguments)

    def call_exactly(
        self, code: Operand, signature: Signature, given: Sequence[Value], *, counted: bool = False
    ) -> Value:
        """A compiled function gives its result, and whether an exception is pending."""
        if counted:
            self.run("Py_EnterRecursiveCall", self.address(self.module.constant(b"\0")))
        passed = ", ".join(map(self.typed, given, signature.parameters))
        type_ = f"{{{type_of(signature.result)}, i1}}"
        answer = self.code.value(f"call {type_} {code}({passed})")
        if counted:
            self.run("Py_LeaveRecursiveCall")
        fine = self.code.value(f"xor i1 {self.code.part(type_, answer, 1)}, true")
        self.code.leave_unless(fine, self.on_failure, LIKELY)
        return self.value(signature.result, self.code.part(type_, answer, 0))

    def call_external(self, function: External, arguments: Sequence[Value]) -> Value:
        _, kinds, result, _ = self.scope.look("signature", function.stub)
        kinds = [kind._replace(bits=min(kind.bits, 64)) for kind in kinds]
        pairs = zip(arguments, kinds, strict=True)
        passed = ", ".join(f"i{kind.bits} {self.word(value, kind.bits)}" for value, kind in pairs)
        target = self.module.function(self.scope.symbol(function, content=True))
        if result == NONE:
            self.code.do(f"call void {target}({passed})")
            return constant(None)
        result = result._replace(bits=min(result.bits, 64))
        value = self.number(self.code.value(f"call i{result.bits} {target}({passed})"), result)
        if function.fails is not None:
            suspect = self.code.value(f"icmp eq {self.typed(value, INT)}, {function.fails}")
            with (
                self.code.when(suspect, UNLIKELY),
                self.code.when(self.truth(self.run("PyErr_Occurred"))),
            ):
                self.code.jump(self.on_failure)
        return value

    def call_python(
        self, function: Value, arguments: Sequence[Value], result: Kind = NONE
    ) -> Value:
        self.code.do('call void @llvm.assume(i1 true) ["cold"()]')
        objects = self.code.slot(f"[{len(arguments)} x i64]")
        for n, argument in enumerate(arguments):
            self.write(self.code.offset(objects, n, "i64"), WORD, self.box(argument))
        target = self.address(self.operand(function, OBJECT))
        answer = self.run("invoke", target, self.address(objects), constant(len(arguments)))
        if not isinstance(result, Integer) and result != NONE:
            raise Unsupported("annotate a plain function's result as int, bool or None")
        value = constant(None) if result == NONE else self.unbox(answer, result)
        self.run("Py_DecRef", answer)
        return value

    def box(self, value: Value) -> Value:
        """The address of a new reference. A view leaves as a copy of its bytes."""
        kind = value.kind
        if isinstance(natural(value), Integer):
            return self.run("PyBool_FromLong" if natural(value) == BOOL else "box", value)
        if isinstance(kind, Group):
            whole = self.run("PyTuple_New", constant(len(kind.parts)))
            for n, part in enumerate(value.of):
                self.run("PyTuple_SetItem", whole, constant(n), self.box(part))
            return whole
        if isinstance(kind, View) and kind.item == BYTE:
            _, start, length = self.opened(value)
            return self.run("PyBytes_FromStringAndSize", self.address(start), length)
        if isinstance(kind, Reference) and issubclass(kind.target, Record):
            held = self.code.slot("ptr")
            self.code.do(f"store ptr {self._object(None)}, ptr {held}")
            with self.code.when(self.code.value(f"icmp ne ptr {value.of}, null")):
                self.code.do(f"store ptr {self.code.load(value.of, LINKS, 'ptr')}, ptr {held}")
            value = Value(OBJECT, self.code.value(f"load ptr, ptr {held}"))
        thing = self.address(self.operand(value, OBJECT))
        self.run("Py_IncRef", thing)
        return thing

    def unbox(self, thing: Value, kind: Kind) -> Value:
        match kind:
            case Integer() if kind == BOOL:
                return Value(BOOL, self.truth(self.run("PyObject_IsTrue", thing)))
            case Integer():
                return self.run("unbox", thing)
            case View():
                shape = constant(kind.item.size), constant(kind.writable)
                start, length = self.parts(self.run("unbox_buffer", thing, *shape))
                return self.view(self.pointer(start), self.word(length), kind)
            case Reference():
                known = (self.address(self._object(each)) for each in (kind.target, None))
                return Value(kind, self.pointer(self.run("unbox_reference", thing, *known)))
            case Group():
                raise Unsupported("a tuple cannot come from Python")
        return Value(OBJECT, self.pointer(thing))

"""What the llvm tier's modules share: the way into Python and the way out of a run.

Native code holds the GIL and calls CPython's API directly, so an exception in a tool or helper
stays pending until ctypes raises it.
"""

from array import array
from collections.abc import Sequence

from emu.ebpf.engine.emitter import Object
from emu.ebpf.engine.llvm.ir import METADATA, STATE, UNLIKELY, Function, Value, pointer
from emu.ebpf.runtime import cells
from emu.ebpf.runtime.invocation import Invocation
from emu.ebpf.runtime.memory import Memory, host_address
from emu.jit.machine.backend import python_api

RESULT = "{i64, i64, i64, i64, i64, i64, i64}"  # r0-r5 and the instruction count
POLL_INTERVAL = 1 << 22  # instructions between looks at Ctrl-C

_ANSWER = "{i1, i64}"


def api(name: str) -> Value:
    return pointer(python_api(name))


class Runtime:
    def __init__(self, memory: Memory, run: Invocation) -> None:
        self.table = host_address(memory.table)
        self._cells = host_address(run.cells)
        self._kept: list[object] = []

    def cell(self, index: int) -> Value:
        return pointer(self._cells + 8 * index)

    def constant(self, value: object) -> Value:
        """A pointer to a Python object, which lives as long as this runtime."""
        self._kept.append(value)
        return pointer(id(value))

    def call_python(
        self,
        code: Function,
        function: object,
        args: Sequence[Value | Object],
        definitions: dict[str, str],
        *,
        wants_result: bool = False,
    ) -> tuple[Value, Value]:
        """Generate a call, and return whether it succeeded and its result."""
        objects = [Object(int(a)) if isinstance(a, str) and a.isdigit() else a for a in args]
        if all(isinstance(arg, Object) for arg in objects):
            name, passed = "constant", [f"ptr {self._vector(objects)}", f"i64 {len(args)}"]
        else:
            name = "".join("o" if isinstance(arg, Object) else "i" for arg in objects)
            passed = [
                f"ptr {self.constant(arg.value)}" if isinstance(arg, Object) else f"i64 {arg}"
                for arg in objects
            ]
        full_name = f"{'ask' if wants_result else 'tell'}.{name}"
        if full_name not in definitions:
            definitions[full_name] = _bridge(full_name, name, wants_result)
        passed.insert(0, f"ptr {self.constant(function)}")
        answer = code.value(f"call {_ANSWER} @{full_name}({', '.join(passed)})")
        succeeded, result = (code.value(f"extractvalue {_ANSWER} {answer}, {n}") for n in (0, 1))
        return succeeded, result

    def _vector(self, objects: Sequence[Value | Object]) -> Value:
        vector = array("Q", [id(arg[0]) for arg in objects])
        self._kept += (objects, vector)
        return pointer(host_address(vector))

    def prelude(self) -> str:
        noted = (cells.ABORT_SITE, cells.ABORT_COUNT, cells.ABORT_DEPTH, cells.ABORT_ADDRESS)
        stores = "\n".join(
            f"store i64 %{name}, ptr {self.cell(cell)}, {STATE}"
            for name, cell in zip(("site", "n", "depth", "address"), noted, strict=True)
        )
        return f"""
declare i16 @llvm.bswap.i16(i16)
declare i32 @llvm.bswap.i32(i32)
declare i64 @llvm.bswap.i64(i64)
declare i64 @llvm.umin.i64(i64, i64)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)

define internal void @note_abort(i64 %site, i64 %n, i64 %depth, i64 %address)
    cold noinline nounwind {{
  %earlier = load i64, ptr {self.cell(cells.ABORT_SITE)}, {STATE}
  %innermost = icmp eq i64 %earlier, 0
  br i1 %innermost, label %note, label %done
note:
  {stores}
  %pending = call ptr {api("PyErr_Occurred")}()
  %silent = icmp eq ptr %pending, null
  br i1 %silent, label %raise, label %done
raise:
  call void {api("PyErr_SetNone")}(ptr {self.constant(cells.Trap)})
  br label %done
done:
  ret void
}}

define internal i1 @uninterrupted() alwaysinline nounwind {{
  %status = call i32 {api("PyErr_CheckSignals")}() nounwind memory(inaccessiblemem: readwrite)
  %fine = icmp eq i32 %status, 0
  ret i1 %fine
}}
{METADATA}"""


def _bridge(name: str, shape: str, wants_result: bool) -> str:
    """A function that calls Python. In `shape`, `i` is an integer to box and `o` an object."""
    code, boxed = Function(), []
    if shape == "constant":
        parameters, vector, count = ["ptr %vector", "i64 %count"], "%vector", "%count"
    else:
        parameters = [f"{'ptr' if kind == 'o' else 'i64'} %a{n}" for n, kind in enumerate(shape)]
        vector, count = code.value(f"alloca [{len(shape)} x ptr]"), str(len(shape))
    failed = f"ret {_ANSWER} zeroinitializer"
    for position, kind in enumerate("" if shape == "constant" else shape):
        item = f"%a{position}"
        if kind == "i":
            item = code.value(f"call ptr {api('PyLong_FromUnsignedLongLong')}(i64 {item})")
            boxed.append(item)
            with code.when(code.value(f"icmp eq ptr {item}, null"), UNLIKELY):
                code.finish(failed)
        code.do(f"store ptr {item}, ptr {code.offset(vector, position, 'ptr')}")
    call = f"call ptr {api('PyObject_Vectorcall')}(ptr %f, ptr {vector}, i64 {count}, ptr null)"
    result = code.value(call)
    for item in boxed:
        code.do(f"call void {api('Py_DecRef')}(ptr {item})")
    with code.when(code.value(f"icmp eq ptr {result}, null"), UNLIKELY):
        code.finish(failed)
    number = "0"
    if wants_result:
        number = code.value(f"call i64 {api('PyLong_AsUnsignedLongLongMask')}(ptr {result})")
    code.do(f"call void {api('Py_DecRef')}(ptr {result})")
    if wants_result:
        with code.when(code.value(f"icmp eq i64 {number}, -1"), UNLIKELY):
            pending = code.value(f"call ptr {api('PyErr_Occurred')}()")
            with code.when(code.value(f"icmp ne ptr {pending}, null")):
                code.finish(failed)
    answer = code.value(f"insertvalue {_ANSWER} {{i1 true, i64 0}}, i64 {number}, 1")
    code.finish(f"ret {_ANSWER} {answer}")
    head = f"define internal {_ANSWER} @{name}({', '.join(['ptr %f', *parameters])})"
    return "\n".join((head + " noinline nounwind {", *code.lines, "}"))

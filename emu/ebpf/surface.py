"""What a session of an eBPF program adds to those of every guest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, SupportsBytes, TypedDict, cast

from emu.errors import UsageError
from emu.instrument.guest import Machine, Program

if TYPE_CHECKING:
    from emu.ebpf.api.globals import Globals
    from emu.ebpf.api.kernel import KernelView
    from emu.ebpf.api.maps.mapping import Maps
    from emu.ebpf.api.mocks import Mock
    from emu.ebpf.contexts.skb import Tunnel
    from emu.ebpf.contexts.structs import Redirect
    from emu.ebpf.machine import BpfMachine


class _Unavailable(UsageError, AttributeError):
    """An AttributeError too, so that `hasattr` can ask."""


class BpfInputs(TypedDict, total=False):
    packet: bytes | bytearray | memoryview | SupportsBytes | str | None
    mem: bytes | bytearray | memoryview | SupportsBytes | str | None
    ctx: Mapping[str, Any] | None
    repeat: int
    time: float | None


class ContextView(Protocol):
    """A context as its program left it. Each program type has those parts that apply to it."""

    fields: Mapping[str, Any]
    redirect: Redirect | None
    options: Mapping[tuple[int, int], int | str]
    tunnel: Tunnel | None

    def output(self) -> bytes | None: ...


class BpfSurface:
    machine: Machine
    program: Program

    @property
    def maps(self) -> Maps:
        """The maps by name. Each is a view of the kind that suits its type."""
        return self._bpf("maps").maps

    @property
    def globals(self) -> Globals:
        """Variables, constants and externs by name."""
        return self._bpf("globals").globals

    @property
    def kernel(self) -> KernelView:
        """The tasks and the kernel memory that tracing programs see."""
        return self._bpf("kernel").model

    @property
    def context(self) -> ContextView:
        """Of the program that ran last."""
        if context := getattr(self._bpf("context").kernel.invocation, "context", None):
            return cast(ContextView, context)
        raise _Unavailable("there is no context until a program has run")

    @property
    def printed(self) -> list[str]:
        """The first lines of the kernel's trace pipe."""
        return self._bpf("printed").kernel.output.printed

    def mock(self, helper: str | int, answer: Mock | int | str | None) -> None:
        """Answer a helper or kfunc with a constant or a function; None restores its model."""
        self._bpf("mock").mocks.set(helper, answer)

    def _bpf(self, name: str) -> BpfMachine:
        if self.program.isa != "ebpf":
            raise _Unavailable(f"{name} is for eBPF programs, and this is {self.program.kind}")
        return cast("BpfMachine", self.machine)

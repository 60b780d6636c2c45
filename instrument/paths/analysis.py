"""A part of a tool that has hooks of its own."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any, TypeVar

from emu.errors import ToolError
from emu.instrument.image import Instruction
from emu.instrument.tool import Tool

_HOOKS = [*(name for name in vars(Tool) if name.startswith("on_")), "finish"]
Shared = TypeVar("Shared", bound="Analysis")


class Analysis:
    """Define any of a tool's hooks, and `finish`. Each runs just before that of `tool`.

    A trace costs much where code is found as it runs. So one with `on_trace` may also define
    `_look_at(code)`, which is given each block's instructions, and says if it needs that trace.
    """

    def __init__(self, tool: Tool) -> None:
        if tool._emu.events is not None:
            raise ToolError("a tool makes its analyses in __init__")
        tool._emu.analyses.append(self)
        self._calls_before: dict[str, list[Callable[..., object]]] = {}
        for name in _HOOKS:
            if hasattr(self, name):
                if not isinstance(hook := getattr(tool, name), _SharedHook):
                    setattr(tool, name, hook := _SharedHook(hook))
                hook.before.append(getattr(self, name))
                self._calls_before[name] = hook.before

    def _stop_hook(self, name: str) -> None:
        """For one that turns out to have nothing to do."""
        if calls := self._calls_before.pop(name, None):
            calls.remove(getattr(self, name))


def shared(kind: type[Shared], tool: Tool) -> Shared:
    """The tool's one analysis of this class, which takes the tool alone."""
    return next((a for a in tool._emu.analyses if isinstance(a, kind)), None) or kind(tool)


class _SharedHook:
    def __init__(self, own: Callable[..., Any]) -> None:
        update_wrapper(self, own)  # so that the session still checks the tool's own parameters
        self.own, self.before = own, list[Callable[..., object]]()

    def trace_tests(self) -> list[Callable[[Sequence[Instruction]], object]]:
        """Of an `on_trace`. It need not see a block that passes none of them."""
        if getattr(self.own, "__func__", None) is not Tool.on_trace:
            return [bool]
        return [getattr(getattr(hook, "__self__", None), "_look_at", bool) for hook in self.before]

    def __call__(self, *args: object) -> Any:
        for hook in self.before:
            hook(*args)
        return self.own(*args)

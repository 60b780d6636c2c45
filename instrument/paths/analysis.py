"""A part of a tool that has hooks of its own."""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from emu.errors import ToolError
from emu.instrument.tool import Tool

_HOOKS = [*(name for name in vars(Tool) if name.startswith("on_")), "finish"]


class Analysis:
    """Define any of a tool's hooks, and `finish`. Each runs just before that of `tool`."""

    def __init__(self, tool: Tool) -> None:
        if tool._emu.events is not None:
            raise ToolError("a tool makes its analyses in __init__")
        tool._emu.analyses.append(self)
        for name in _HOOKS:
            if hasattr(self, name):
                if not isinstance(hook := getattr(tool, name), _SharedHook):
                    setattr(tool, name, hook := _SharedHook(hook))
                hook.before.append(getattr(self, name))


class _SharedHook:
    def __init__(self, own: Callable[..., Any]) -> None:
        update_wrapper(self, own)  # so that the session still checks the tool's own parameters
        self.own, self.before = own, list[Callable[..., object]]()

    def __call__(self, *args: object) -> Any:
        for hook in self.before:
            hook(*args)
        return self.own(*args)

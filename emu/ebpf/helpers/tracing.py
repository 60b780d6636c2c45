"""Helpers for tasks, kernel memory and text. Importing a module declares its models."""

from emu.ebpf.helpers import (  # noqa: F401
    trace_btf,
    trace_hooks,
    trace_memory,
    trace_strings,
    trace_tasks,
    trace_text,
)

"""Every model. Importing a family adds its own."""

from emu.native.linux.calls import (  # noqa: F401
    attributes,
    clocks,
    controls,
    files,
    folders,
    futexes,
    identity,
    mappings,
    processes,
    signals,
    sockets,
    streams,
    tasks,
    tracing,
    waiting,
)
from emu.native.linux.calls.base import MODELS as MODELS

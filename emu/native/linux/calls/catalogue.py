"""Every model. Importing a family adds its own, so the rarer ones wait until they are wanted."""

from importlib import import_module

from emu.native.linux.calls.base import MODELS, Model

_FAMILIES = """mappings files streams controls tasks futexes identity signals processes folders
clocks waiting attributes sockets tracing"""


def find_model(name: str) -> Model | None:
    for family in _FAMILIES.split():
        if name in MODELS:
            break
        import_module(f"emu.native.linux.calls.{family}")
    return MODELS.get(name)

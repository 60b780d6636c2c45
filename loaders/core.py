"""CO-RE relocations."""

from typing import NamedTuple


class CoreRelocation(NamedTuple):
    pc: int
    type_id: int
    access: str
    kind: int

"""What a session of a shader takes, for type checkers."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class ShaderInputs(TypedDict, total=False):
    grid: int | Sequence[int]
    threadgroup: int | Sequence[int]
    buffers: Mapping[int, Any]
    uniforms: Mapping[str, Any]
    entry: int

"""Many keys or values as a NumPy array."""

from typing import Any

import numpy as np

from emu.ebpf.api.codecs import MapCodec
from emu.errors import InputError


def unpacked(packed: bytes, codec: MapCodec) -> Any:
    return np.frombuffer(bytearray(packed), np.dtype(codec.packing.dtype))


def packed(array: Any, codec: MapCodec) -> bytes:
    """Fields go by name, and rows of as many bytes as one has are its bytes."""
    array, wanted = np.asarray(array), np.dtype(codec.packing.dtype)
    if array.dtype == np.uint8 and array.shape[1:] == (codec.size,):
        return bytes(array.tobytes())
    memory = np.zeros(len(array) * codec.size, np.uint8)  # padding stays zero
    if _copy(array, np.frombuffer(memory, wanted), codec.what):
        return memory.tobytes()
    if not (names := array.dtype.names):
        return codec.encode_all(array.tolist())
    rows = zip(*(array[name].tolist() for name in names), strict=True)
    return codec.encode_all([dict(zip(names, row, strict=True)) for row in rows])


def _copy(source: Any, target: Any, what: str) -> bool:
    """False if they are not alike."""
    if source.shape != target.shape:
        return False
    if names := source.dtype.names:
        known = target.dtype.names or ()
        return all(name in known and _copy(source[name], target[name], what) for name in names)
    if source.dtype.kind in "iub" and target.dtype.kind in "iu":
        limits = np.iinfo(target.dtype)
        for number in (int(source.min()), int(source.max())) if source.size else ():
            if not limits.min <= number <= limits.max:
                raise InputError(
                    f"{what}: {number} is out of range, which is {limits.min} to {limits.max}"
                )
    elif source.dtype != target.dtype:
        return False
    target[...] = source
    return True


def sorted_order(packed_keys: bytes, size: int) -> Any:
    """The indexes that put keys in the order of their bytes."""
    words = np.zeros((len(packed_keys) // size, size + -size % 8), np.uint8)
    words[:, :size] = np.frombuffer(packed_keys, np.uint8).reshape(-1, size)
    return np.argsort(words.view(">u8" if size <= 8 else f"S{words.shape[1]}")[:, 0])


def rearranged(items: bytes, size: int, order: Any) -> bytes:
    return bytes(np.frombuffer(items, f"V{size}")[order].tobytes())

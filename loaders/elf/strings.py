"""The string tables of ELF and BTF."""

from emu.errors import InputError

MAX_STRING_BYTES = 2048  # a longer name or source line is cut


class StringTable(dict[int, str]):
    """Zero-terminated strings by offset, each decoded on first use."""

    def __init__(self, data: bytes, owner: str) -> None:
        self._data, self._owner = data, owner

    def __missing__(self, offset: int) -> str:
        if offset and offset >= len(self._data):
            raise InputError(f"a name lies outside the {self._owner} string table")
        limit = offset + MAX_STRING_BYTES
        end = self._data.find(0, offset, limit)
        text = self[offset] = self._data[offset : limit if end < 0 else end].decode(
            errors="replace"
        )
        return text

"""A native loop for the commonest calls: a lookup or update of a plain map, when all is in order.

Any other call, and any that would fail before it reaches the map, is left to `entries.py`.
"""

# mypy: disable-error-code="empty-body"

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from emu.ebpf.maps.base import EXIST, KeyedMap
from emu.ebpf.runtime.errno import ENOENT
from emu.ebpf.syscall.seccomp import RECEIVE, SEND, Listener
from emu.jit import Array, Record, array, compiled, i32, i64, load, native, store, u8, u64
from emu.jit.language.raw import address_of, external, record_at

_LOOKUP, _UPDATE = 1, 2
_MOST_BYTES = 4096  # of a key, a value or the argument
_SLOTS = 1024
_ARGUMENT_BYTES = 32
_OURS, _THEIRS, _ANSWERED = 0, 4, 10  # where each list of `struct iovec` starts, in words
_LOOK_AROUND, _MOST_CALLS = 0.02, 2000  # after so many seconds, or calls
_PREFIX = b"/memfd:bpf-map:"
_PREFIX_BYTES = len(_PREFIX)


# fmt: off
@external()
def ioctl(descriptor: i32, request: u64, argument: u64) -> i32: ...
@external()
def readlinkat(folder: i32, name: u64, into: u64, size: u64) -> i64: ...
@external()
def process_vm_readv(task: i32, ours: u64, n: u64, theirs: u64, m: u64, flags: u64) -> i64: ...
@external()
def process_vm_writev(task: i32, ours: u64, n: u64, theirs: u64, m: u64, flags: u64) -> i64: ...
# fmt: on


class Express(Record):
    notice: memoryview
    _answer: memoryview
    _argument: memoryview
    _data: memoryview
    _has_entry: bool
    _text: memoryview
    _prefix: memoryview
    _spans: Array[u64]
    _maps: Array[u64]  # by id modulo _SLOTS: the id, the record, and whether it may be updated
    _listener: i32
    _bpf: u64
    _thread: u64
    _folder: i32 = -1  # that thread's descriptors

    def __init__(self, listener: Listener) -> None:
        self._listener, self._bpf = listener.fd, listener.numbers.bpf
        self.notice, self._answer, self._text = array(u8, 80), array(u8, 24), array(u8, 64)
        self._data, self._spans = array(u8, 2 * _MOST_BYTES), array(u64, _ANSWERED + 4)
        self._argument = array(u8, _MOST_BYTES)
        self._maps, self._prefix = array(u64, 3 * _SLOTS), memoryview(bytearray(_PREFIX))

    def admit(self, number: int, map_: KeyedMap | None, may_update: bool = False) -> None:
        """Serve the map of that id from now on, or with None, no longer."""
        if map_ is not None and max(map_.key_size, map_.value_size) > _MOST_BYTES:
            return
        at = 3 * (number % _SLOTS)
        self._maps[at], self._maps[at + 1] = number * (map_ is not None), address_of(map_)
        self._maps[at + 2] = may_update

    def close(self) -> None:
        if self._folder >= 0:
            os.close(self._folder)
        self._folder, self._thread = -1, 0

    def run(self) -> bool:
        """True if it has left a call in `notice`. It returns often, so that signals are seen.

        Polling before each call would cost one more system call, so an alarm ends its waits.
        """
        serve_all, before = self._native, signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, _LOOK_AROUND, _LOOK_AROUND)
        try:
            return serve_all()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)

    @cached_property
    def _native(self) -> Callable[[], bool]:
        return native(self._serve_all)

    @compiled
    def _serve_all(self) -> bool:
        notice, answer = self.notice, self._answer
        for _ in range(_MOST_CALLS):
            notice[:] = bytes(len(notice))
            if ioctl(self._listener, RECEIVE, address_of(notice)):
                return False
            if (result := self._serve(load(notice, 8, 4))) > 0:
                return True
            answer[:8] = notice[:8]
            store(answer, 16, 4, result)
            ioctl(self._listener, SEND, address_of(answer))
        return False

    @compiled
    def _serve(self, thread: int) -> int:
        """The call's result, or 1."""
        notice, given, data = self.notice, self._argument, self._data
        command, size = load(notice, 32, 4), load(notice, 48, 4)
        if load(notice, 16, 4) != self._bpf or command not in (_LOOKUP, _UPDATE):
            return 1
        if not _ARGUMENT_BYTES <= size <= _MOST_BYTES:
            return 1
        if not self._read_argument(thread, load(notice, 40, 8), size):
            return 1
        for byte in given[_ARGUMENT_BYTES:size]:
            if byte:
                return 1
        key, value, flags = load(given, 8, 8), load(given, 16, 8), load(given, 24, 8)
        number = self._map_id(thread, load(given, 0, 4))
        row = self._maps[3 * (number % _SLOTS) :]
        map_ = record_at(KeyedMap, row[1])
        if map_ is None or row[0] != number:
            return 1
        key_size, value_size = map_.key_size, map_.value_size
        room = data[key_size : key_size + value_size]
        if command == _UPDATE:
            if flags > EXIST or not row[2]:
                return 1
            if not self._read_entry(thread, key, key_size, value, value_size):
                return 1
            return map_.update(data[:key_size], room, flags)
        if flags or not self._read_entry(thread, key, key_size, 0, 0):
            return 1
        if not map_.copy_values(data[:key_size], room):
            return -ENOENT
        spans = self._spans[_ANSWERED:]
        spans[0], spans[1], spans[2], spans[3] = address_of(room), value_size, value, value_size
        start = address_of(spans)
        return 0 if process_vm_writev(thread, start, 1, start + 16, 1, 0) == value_size else 1

    @compiled
    def _read_argument(self, thread: int, address: int, size: int) -> bool:
        """With it comes what lies where the last key and value did, which is often the next."""
        spans = self._spans
        spans[_OURS], spans[_OURS + 1] = address_of(self._argument), size
        spans[_THEIRS], spans[_THEIRS + 1] = address, size
        start = address_of(spans)
        read = process_vm_readv(thread, start, 2, start + 8 * _THEIRS, 3, 0)
        self._has_entry = read == size + spans[_OURS + 3]
        return read >= size

    @compiled
    def _read_entry(self, thread: int, key: int, size: int, value: int, more: int) -> bool:
        """A key and a value, end to end."""
        ours, theirs = self._spans[_OURS + 2 :], self._spans[_THEIRS + 2 :]
        is_same = theirs[0] == key and theirs[1] == size and theirs[2] == value
        if self._has_entry and is_same and theirs[3] == more:
            return True
        ours[0], ours[1] = address_of(self._data), size + more
        theirs[0], theirs[1], theirs[2], theirs[3] = key, size, value, more
        read = process_vm_readv(thread, address_of(ours), 1, address_of(theirs), 2, 0)
        return read == size + more

    @compiled
    def _map_id(self, thread: int, descriptor: int) -> int:
        """From the name of its file; 0 if it is no map's."""
        if thread != self._thread:
            self._turn_to(thread)
        text, at = self._text, 63
        while at == 63 or descriptor:
            at -= 1
            text[at], descriptor = 48 + descriptor % 10, descriptor // 10
        length = readlinkat(self._folder, address_of(text) + at, address_of(text), 48)
        number = 0
        if length > _PREFIX_BYTES and text[:_PREFIX_BYTES] == self._prefix:
            for digit in text[_PREFIX_BYTES:length]:
                if not 48 <= digit < 58 or number >> 32:
                    break
                number = 10 * number + digit - 48
        return number

    def _turn_to(self, thread: int) -> None:
        self.close()
        with suppress(OSError):
            self._folder, self._thread = os.open(f"/proc/{thread}/fd", os.O_PATH), thread

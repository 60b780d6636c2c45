"""Descriptors for what only emu knows, such as a signalfd. The host must be able to poll them, so
each is an eventfd that is kept readable just while its condition holds."""

import os
from collections.abc import Callable
from weakref import WeakKeyDictionary

from emu.native.linux.state.host import READABLE, HostFile


class Mirrors(WeakKeyDictionary[HostFile, Callable[[], object]]):
    def refresh(self) -> None:
        for file, condition in self.items() if self else ():
            if (wanted := bool(condition())) != file.is_ready(READABLE):
                os.eventfd_write(file.number, 1) if wanted else os.eventfd_read(file.number)

"""The processes, threads and signals of a Linux program, as tools see them."""

from __future__ import annotations

from typing import NamedTuple


class Process:
    """`program` and `arguments` change at an exec. `status` is the shell's, once it has ended."""

    def __init__(self, id: int, parent: Process | None, program: str, arguments: list[str]) -> None:
        self.id, self.parent, self.program, self.arguments = id, parent, program, arguments
        self.status: int | None = None

    def __repr__(self) -> str:
        return f"<Process {self.id}: {self.program}>"


class Thread:
    """`index` counts an invocation's threads from 0; `id` is what the program knows it by."""

    def __init__(self, index: int, id: int, process: Process, parent: Thread | None) -> None:
        self.index, self.id, self.process, self.parent = index, id, process, parent
        self.instructions = 0  # up to the end of its latest turn

    def __repr__(self) -> str:
        return f"<Thread {self.index} of process {self.process.id}>"


class Signal(NamedTuple):
    number: int
    name: str
    thread: Thread
    pc: int  # where it interrupts the thread
    handler: int | None  # None if it ends or stops the process instead

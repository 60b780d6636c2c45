"""gdb's remote protocol, for a Linux program's trace."""

import os
import re
import signal
import struct
from collections.abc import Iterator
from typing import IO

from emu.debug.cursor import Cursor, Stop
from emu.debug.data.values import Type, Value
from emu.debug.frontends.commands import Commands
from emu.debug.moves.scout import Breakpoint, Watchpoint
from emu.errors import Error
from emu.terminal import printable

MAX_PACKET_BYTES = 1 << 16
_FEATURES = "QStartNoAckMode ReverseStep ReverseContinue swbreak hwbreak vContSupported "
_FEATURES += "qXfer:features:read qXfer:auxv:read qXfer:exec-file:read"
_WATCHES = {"2": ("watch", "change"), "3": ("rwatch", "read"), "4": ("awatch", "any")}
_GDB_SIGNALS = {7: 10, 10: 30, 12: 31, 31: 12}  # by Linux's number, where the two differ
_REFUSED = "E01"


class Stub:
    def __init__(self, cursor: Cursor, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._cursor, self._requests, self._replies = cursor, requests, replies
        main = next(image for image in cursor.images if image.is_main)
        architecture, self._layout = cursor.state.inspector.gdb_layout(main.isa)
        target = (
            f"<target><architecture>{architecture}</architecture><osabi>GNU/Linux</osabi></target>"
        )
        self._documents = {
            "features": target.encode(),
            "auxv": self._auxiliary_vector(),
            "exec-file": os.fsencode(os.path.abspath(main.name)),
        }
        self._commands, self._acknowledges, self._has_ended = Commands(cursor), True, False
        self._chosen = 0  # the thread whose registers gdb wants; 0 for the one that is running
        # gdb takes its points out at each stop. Putting back the same ones spares a rerun.
        self._known: dict[tuple[str, int, int], Breakpoint | Watchpoint] = {}

    def serve(self) -> None:
        for request in self._read():
            try:
                reply = self._answer(request)
            except (Error, ValueError, LookupError):
                reply = _REFUSED
            self._send(reply)
            if self._has_ended:
                return

    def _read(self) -> Iterator[str]:
        body: bytearray | None = None
        while byte := self._requests.read(1):
            if byte == b"$":
                body = bytearray()
            elif body is not None and byte != b"#":
                body += byte if len(body) < MAX_PACKET_BYTES else b""
            elif body is not None:
                is_sound = self._requests.read(2).lower() == b"%02x" % (sum(body) % 256)
                if self._acknowledges:
                    self._replies.write(b"+" if is_sound else b"-")
                    self._replies.flush()
                if is_sound:
                    yield body.decode("latin-1")
                elif not self._acknowledges:
                    self._send(_REFUSED)
                body = None

    def _send(self, reply: str) -> None:
        body = re.sub(r"[#$}*]", lambda c: "}" + chr(ord(c[0]) ^ 32), reply).encode("latin-1")
        self._replies.write(b"$%s#%02x" % (body, sum(body) % 256))
        self._replies.flush()

    def _answer(self, request: str) -> str:
        """An empty reply says that the request is not known."""
        cursor, kind, rest = self._cursor, request[:1], request[1:]
        if kind in ("G", "P", "M", "X"):  # a saved run cannot be changed
            return _REFUSED
        if kind in ("c", "C", "s", "S", "b") or request.startswith("vCont;"):
            action = request[6:7] if kind == "v" else rest if kind == "b" else kind
            stepped = re.match(r"vCont;(?:s|S..):([0-9a-f]+)", request)
            thread = int(stepped[1], 16) if stepped else 0
            return self._move(action.lower() == "s", kind == "b", thread)
        if kind in ("Z", "z"):
            sort, address, size = rest.split(";")[0].split(",")
            return self._place(kind == "Z", (sort, int(address, 16), int(size, 16)))
        if kind == "m":
            address, size = rest.split(",")
            return cursor.read(int(address, 16), int(size, 16)).hex()
        if kind == "H":
            self._chosen = max(int(rest[1:], 16), 0) if rest[0] == "g" else self._chosen
            return "OK"
        if kind == "T":
            return "OK" if int(rest, 16) in self._threads() else _REFUSED
        if kind in ("D", "k") or request.startswith("vKill"):
            self._has_ended = True
            return "OK"
        return self._query(*re.split(r"[:,]", request))

    def _query(self, *words: str) -> str:
        match words:
            case ["?"]:
                return self._stopped(Stop("step"))
            case ["g"]:
                return self._registers()
            case ["qSupported", *_]:
                return ";".join(
                    [
                        f"PacketSize={MAX_PACKET_BYTES:x}",
                        *(f"{name}+" for name in _FEATURES.split()),
                    ]
                )
            case ["QStartNoAckMode"]:
                self._acknowledges = False
                return "OK"
            case ["qXfer", name, "read", _, offset, size] if name in self._documents:
                rest = self._documents[name][int(offset, 16) :]
                part = rest[: int(size, 16)]
                return ("l" if part == rest else "m") + part.decode("latin-1")
            case ["qC"]:
                return f"QC{self._cursor.state.strand[1]:x}"
            case ["qfThreadInfo"]:
                return "m" + ",".join(f"{id:x}" for id in self._threads())
            case ["qThreadExtraInfo", id]:
                return os.fsencode(printable(self._threads()[int(id, 16)])).hex()
            case ["qRcmd", command]:
                return self._monitor(bytes.fromhex(command).decode(errors="replace"))
        return {"qsThreadInfo": "l", "qAttached": "0", "vCont?": "vCont;c;C;s;S"}.get(words[0], "")

    def _move(self, is_step: bool, reverse: bool, thread: int) -> str:
        cursor, self._chosen = self._cursor, 0
        if thread not in (0, cursor.state.strand[1]):
            stop = cursor.await_thread(thread)
            if stop.reason != "step":
                return self._stopped(stop)
        stop = (
            cursor.step("instruction", reverse=reverse)
            if is_step
            else cursor.resume(reverse=reverse)
        )
        return self._stopped(
            stop._replace(point=None) if is_step and stop.reason == "breakpoint" else stop
        )

    def _stopped(self, stop: Stop) -> str:
        number, why = int(signal.SIGTRAP), ""
        if stop.fault:
            number = stop.fault.status - 128 if stop.fault.status > 128 else signal.SIGILL
        elif stop.reason in ("start", "end"):
            why = f"replaylog:{'begin' if stop.reason == 'start' else 'end'};"
        for (sort, address, _), point in self._known.items():
            if point is stop.point:
                why = (
                    f"{_WATCHES[sort][0]}:{address:x};"
                    if sort in _WATCHES
                    else f"{'hs'[sort == '0']}wbreak:;"
                )
        return (
            f"T{_GDB_SIGNALS.get(number, number):02x}{why}thread:{self._cursor.state.strand[1]:x};"
        )

    def _place(self, inserts: bool, key: tuple[str, int, int]) -> str:
        cursor, (sort, address, size) = self._cursor, key
        if key not in self._known and sort in _WATCHES:
            self._known[key] = cursor.watch(
                Value(Type.of(None, size), cursor.read, address), accesses=_WATCHES[sort][1]
            )
        elif key not in self._known:
            self._known[key] = cursor.break_at(address)
        point = cursor.points[self._known[key].number] = self._known[key]
        if not inserts:
            cursor.delete(point.number)
        return "OK"

    def _threads(self) -> dict[int, str]:
        """Those of the process that is running."""
        state = self._cursor.state
        threads = state.inspector.threads().items()
        return {id: name for id, (process, name) in threads if process == state.strand[0]}

    def _registers(self) -> str:
        state = self._cursor.state
        values = state.inspector.thread_registers(self._chosen or state.strand[1])
        return "".join(
            values[name].to_bytes(64, "little")[:size].hex() if name in values else "xx" * size
            for name, size in self._layout
        )

    def _monitor(self, command: str) -> str:
        try:
            lines = [*self._commands.run(command)]
        except Error as error:
            lines = [f"error: {error}"]
        for line in lines:
            self._send("O" + (printable(line) + "\n").encode().hex())
        return "OK"

    def _auxiliary_vector(self) -> bytes:
        """A process starts with it on its stack, past the arguments and the environment."""
        cursor = self._cursor
        at = cursor.state.register("sp") + 8
        for _ in range(2):
            while any(cursor.read(at, 8)):
                at += 8
            at += 8
        vector = cursor.read(at, 16)
        while struct.unpack("<2Q", vector[-16:])[0]:
            vector += cursor.read(at + len(vector), 16)
        return vector

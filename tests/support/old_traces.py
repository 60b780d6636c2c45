"""What a release finds in a trace, in terms that no later one may change."""

import zlib
from contextlib import suppress

import emu


class Path(emu.Tool):
    """Where control went, and what each invocation gave."""

    def __init__(self):
        self.pcs, self.ends = [], []

    def on_ins(self, ins):
        ins.insert_call(emu.IPoint.BEFORE, self.pcs.append, emu.Arg.PC)

    def on_end(self, run):
        self.ends.append((run.value, run.instructions, run.packet, run.stopped))

    def finish(self):
        return {"probed": len(self.pcs), "pcs": checksum(self.pcs), "ends": checksum(self.ends)}


def checksum(value):
    return zlib.crc32(repr(value).encode())


def findings(path, engine):
    trace, events, runs = emu.open_trace(path), [], []
    with suppress(emu.TraceCut):
        events += trace
    with suppress(emu.TraceCut):
        for session in emu.replay(trace, ["inscount", Path], engine):
            report = session.report()
            run = {key: report[key] for key in ("program", "invocations", "returns")}
            run["instructions"] = report["tools"]["inscount"]["instructions"]
            run["fault"] = report["fault"] and report["fault_details"]["kind"]
            runs.append(run | report["tools"]["path"] | {"status": session.status})
    saved = {"events": len(events), "saved": checksum([events, trace.reports])}
    return {"complete": trace.complete, **saved, "runs": runs}

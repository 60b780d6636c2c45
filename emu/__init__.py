"""Pin-style instrumentation for eBPF objects, Apple GPU shaders and Linux programs."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from emu import jit as jit
    from emu.debug.opening import open_trace as open_trace
    from emu.errors import CutShort as CutShort
    from emu.errors import Error as Error
    from emu.errors import Fault as Fault
    from emu.errors import InputError as InputError
    from emu.errors import ToolError as ToolError
    from emu.errors import UsageError as UsageError
    from emu.errors import unknown_name as unknown_name
    from emu.files import check_output as check_output
    from emu.files import open_output as open_output
    from emu.guests import load as load
    from emu.instrument.args import Arg as Arg
    from emu.instrument.args import LiveCounter as LiveCounter
    from emu.instrument.context import Context as Context
    from emu.instrument.context import Frame as Frame
    from emu.instrument.context import Transfer as Transfer
    from emu.instrument.image import Architecture as Architecture
    from emu.instrument.image import Block as Block
    from emu.instrument.image import Image as Image
    from emu.instrument.image import Inlined as Inlined
    from emu.instrument.image import Instruction as Instruction
    from emu.instrument.image import Routine as Routine
    from emu.instrument.image import SourceLine as SourceLine
    from emu.instrument.image import Trace as Trace
    from emu.instrument.instruction import Flow as Flow
    from emu.instrument.instruction import Operand as Operand
    from emu.instrument.paths.analysis import Analysis as Analysis
    from emu.instrument.paths.calltree import CallNode as CallNode
    from emu.instrument.paths.calltree import CallTree as CallTree
    from emu.instrument.paths.counts import InstructionCounts as InstructionCounts
    from emu.instrument.paths.lifetimes import Lifetimes as Lifetimes
    from emu.instrument.paths.liveness import LiveRegisters as LiveRegisters
    from emu.instrument.paths.liveness import RegisterWrites as RegisterWrites
    from emu.instrument.paths.stack import StackUse as StackUse
    from emu.instrument.paths.stores import DeadStores as DeadStores
    from emu.instrument.probes import IPoint as IPoint
    from emu.instrument.regions import DataType as DataType
    from emu.instrument.regions import MapInfo as MapInfo
    from emu.instrument.regions import Region as Region
    from emu.instrument.results import Data as Data
    from emu.instrument.results import paragraphs as paragraphs
    from emu.instrument.results import percent as percent
    from emu.instrument.results import site as site
    from emu.instrument.results import site_table as site_table
    from emu.instrument.results import source_cell as source_cell
    from emu.instrument.results import top_table as top_table
    from emu.instrument.results import where as where
    from emu.instrument.runs import Run as Run
    from emu.instrument.runs import Runs as Runs
    from emu.instrument.storage import Buffer as Buffer
    from emu.instrument.storage import Counter as Counter
    from emu.instrument.storage import Rows as Rows
    from emu.instrument.table import table as table
    from emu.instrument.threads import Process as Process
    from emu.instrument.threads import Signal as Signal
    from emu.instrument.threads import Thread as Thread
    from emu.instrument.tool import Tool as Tool
    from emu.instrument.tracefile.chunks import TraceCut as TraceCut
    from emu.instrument.tracer import Tracer as Tracer
    from emu.loaders.capture.pcap import PcapWriter as PcapWriter
    from emu.replaying.session import Replay as Replay
    from emu.replaying.session import replay as replay
    from emu.session import Session as Session
    from emu.session import Snapshot as Snapshot
else:
    # Each export loads on first use, which keeps start-up short.
    _EXPORTS = {
        "debug.opening": "open_trace",
        "errors": "CutShort Error Fault InputError ToolError UsageError unknown_name",
        "files": "check_output open_output",
        "guests": "load",
        "instrument.args": "Arg LiveCounter",
        "instrument.context": "Context Frame Transfer",
        "instrument.image": "Architecture Block Image Instruction Routine SourceLine Trace Inlined",
        "instrument.instruction": "Flow Operand",
        "instrument.paths.analysis": "Analysis",
        "instrument.paths.calltree": "CallNode CallTree",
        "instrument.paths.counts": "InstructionCounts",
        "instrument.paths.lifetimes": "Lifetimes",
        "instrument.paths.liveness": "LiveRegisters RegisterWrites",
        "instrument.paths.stack": "StackUse",
        "instrument.paths.stores": "DeadStores",
        "instrument.probes": "IPoint",
        "instrument.regions": "DataType MapInfo Region",
        "instrument.results": "Data paragraphs percent site site_table source_cell top_table where",
        "instrument.runs": "Run Runs",
        "instrument.storage": "Buffer Counter Rows",
        "instrument.table": "table",
        "instrument.threads": "Process Signal Thread",
        "instrument.tool": "Tool",
        "instrument.tracefile.chunks": "TraceCut",
        "instrument.tracer": "Tracer",
        "loaders.capture.pcap": "PcapWriter",
        "replaying.session": "Replay replay",
        "session": "Session Snapshot",
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    __all__ = sorted([*_HOMES, "jit"])

    def __getattr__(name: str) -> object:
        if name == "jit":
            return import_module("emu.jit")
        if name not in _HOMES:
            raise AttributeError(f"module 'emu' has no attribute {name!r}")
        return getattr(import_module(f"emu.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__

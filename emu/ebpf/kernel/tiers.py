"""Choosing a tier: code is compiled once that is likely to save more time than it takes.

The choice rests on the clock, so it may differ from run to run. No result depends on it.
"""

import sys
from collections.abc import Callable
from zlib import crc32

from emu.ebpf.engine.executor import Executor, Guest
from emu.ebpf.engine.plan import Plan
from emu.ebpf.engine.python.tier import COLD_CALLS, LONG_ROUTINE, PythonTier
from emu.instrument.guest import Host
from emu.instrument.image import Routine
from emu.jit.machine import cache
from emu.jit.units import is_ready, working_clock

PYTHON, QUICK, OPTIMISED = range(3)  # QUICK is native code that LLVM has not optimised

# Seconds for each instruction of a program.
_TRANSLATING = (12e-6, 6e-6, 6e-6)
_COMPILING = (0, 20e-6, 350e-6)
# Seconds, once in a process: emu's own code from the cache, LLVM's start, and that code without it.
_LOADING, _STARTING_LLVM, _FILLING_THE_CACHE = 0.008, 0.06, 0.3
_ANY_MODULE = 0.0005, 0.012  # from the cache, and from LLVM
_WORTH_A_THOUGHT = 0.001
_WORTH_TWO_STEPS = 0.15  # of optimising
_GUESS = 5e-6, 20e-9  # for an invocation on the python tier, and each instruction of its program
_SPEED_UP = 50  # of QUICK, at a guess
_SHORTEST_SAMPLE = 0.005  # of native code, below which the way in and out is most of the time
_PATIENCE = 0.4  # with a loop that is still going, as a share of what compiling would cost
_MOST_REMEMBERED = 1 << 12


class _Past:
    """What this process has seen of a program under some probes, in all its sessions."""

    def __init__(self, key: str, size: int) -> None:
        self.key, self.wasted = key, 0.0
        self.each = self.latest = _GUESS[0] + _GUESS[1] * min(size, 10 * LONG_ROUTINE)


_pasts: dict[str, _Past] = {}


class _Account:
    """Of one entry point in one session."""

    def __init__(self, level: int, size: int, past: _Past) -> None:
        self.size, self.past = size, past
        self.move_to(level)

    def move_to(self, level: int) -> None:
        self.level, self.spent, self.invocations = level, 0.0, 0
        self.costs: dict[int, tuple[float, float]] = {}


class Tiers:
    _account: _Account
    _executor: Executor

    def __init__(self, guest: Guest, host: Host, drive: Callable[..., None]) -> None:
        """`drive` stands for emu's own compiled code, in telling whether that is at hand."""
        self._drive = drive
        self._guest, self._engine, watchers = guest, host.engine, host.instrumentation
        self._plans = {True: Plan(watchers.probes), False: Plan(watchers.unwatched_probes)}
        self._tools = [type(tool).__qualname__ for tool in watchers.tools.values()]
        self._executors: dict[tuple[int, bool], Executor] = {}
        self._accounts: dict[tuple[int, bool], _Account] = {}
        self._is_watched, self._started, self._answers = True, 0.0, watchers.answers

    def discard_code(self) -> None:
        """Something that translation builds in has changed."""
        self._executors, self._accounts = {}, {}
        for plan in self._plans.values():
            vars(plan).pop("watched", None)  # a new program brings new probes

    def choose(self, routine: Routine, expected: int, is_watched: bool) -> tuple[Executor, int]:
        """A tier for the `expected` invocations, and how many to make before asking again."""
        if (account := self._accounts.get((routine.pc, is_watched))) is None:
            account = self._accounts[routine.pc, is_watched] = self._open(routine, is_watched)
        self._account, self._is_watched = account, is_watched
        is_free = self._engine == "auto" and account.level != OPTIMISED
        is_free &= not (is_watched and self._answers.is_stepping)
        if is_free:
            self._consider(max(account.spent, account.past.each * expected), expected)
        self._executor = executor = self._executors.get((account.level, is_watched)) or self._make()
        if not is_free or account.level == OPTIMISED:
            self._started = 0.0
            return executor, 1 << 62
        self._started = working_clock() - executor.setting_up
        return executor, account.invocations + 1

    def account(self, invocations: int) -> None:
        """For those that were made since `choose`."""
        if self._started:
            account, seconds = self._account, self._elapsed()
            account.spent, account.invocations = (
                account.spent + seconds,
                account.invocations + invocations,
            )
            account.past.wasted += seconds
            if account.level == QUICK and seconds < _SHORTEST_SAMPLE:
                return
            # A first call pays for much that later ones do not, so it takes two to raise the guess.
            past, each = account.past, seconds / invocations
            past.each, past.latest = min(each, past.latest), each

    def _elapsed(self) -> float:
        return max(working_clock() - self._executor.setting_up - self._started, 0.0)

    def _take_over(self) -> Executor | None:
        """From the python tier, in the middle of a long invocation."""
        if self._started:
            self._consider((self._account.spent + self._elapsed()) / _PATIENCE, 1)
            if self._account.level == PYTHON:
                return None
            self._started = 0.0
        key = self._account.level, self._is_watched
        self._guest.run.tier = executor = self._executors.get(key) or self._make()
        return executor

    def _consider(self, saving: float, expected: int) -> None:
        account = self._account
        if account.level == PYTHON and 0 <= COLD_CALLS - account.invocations < expected:
            saving += account.size * _TRANSLATING[PYTHON]  # which it has yet to spend
        if saving + account.past.wasted < _WORTH_A_THOUGHT:
            return
        each, once = self._cost(OPTIMISED)
        level = OPTIMISED
        if account.level == PYTHON and once > _WORTH_TWO_STEPS + self._cost(QUICK)[1]:
            level, (each, once) = QUICK, self._cost(QUICK)
        if saving > each and saving + max(account.past.wasted - account.spent, 0) > each + once:
            account.move_to(level)
            past = account.past
            past.wasted, past.each = 0.0, past.each / (_SPEED_UP if level == QUICK else 1)
            past.latest = past.each
            self._remember(account)

    def _cost(self, level: int) -> tuple[float, float]:
        """The seconds that every session pays for it, and those that only the first does."""
        account = self._account
        if level not in account.costs:
            once = 0.0
            if not vars(self._drive).get("jit_code"):
                once += _LOADING if is_ready(self._drive) else _FILLING_THE_CACHE
            if not cache.read(cache.key_of(f"{account.past.key} {level}")):
                once += _ANY_MODULE[1] + account.size * _COMPILING[level]
                once += _STARTING_LLVM * ("llvmlite" not in sys.modules)
            account.costs[level] = _ANY_MODULE[0] + account.size * _TRANSLATING[level], once
        return account.costs[level]

    def _remember(self, account: _Account) -> None:
        """That its code is in the cache. Telling for certain would take translating it."""
        if not cache.read(key := cache.key_of(f"{account.past.key} {account.level}")):
            cache.write(key, True)

    def _open(self, routine: Routine, is_watched: bool) -> _Account:
        if self._engine == "python":  # there is nothing to choose, or to remember
            return _Account(PYTHON, 0, _Past("", 0))
        guest, probes = self._guest, self._plans[is_watched].probes
        code = crc32(b"".join(part.data for part in guest.programs.at(routine.pc).code.source.code))
        watched = [len(table) for table in probes.by_place.values()]
        key = repr(
            (code, routine.pc, self._tools, watched, [*guest.helpers.mocks], guest.run.budget)
        )
        size = self._size(routine) if self._engine == "auto" else 0
        if len(_pasts) >= _MOST_REMEMBERED:
            _pasts.clear()
        past = _pasts.setdefault(key, _Past(key, size))
        account = _Account(OPTIMISED if self._engine == "llvm" else PYTHON, size, past)
        if account.level:
            self._remember(account)
        return account

    def _size(self, program: Routine) -> int:
        """In instructions, with the routines that it calls."""
        pending, seen, size = [program], {program.pc}, 0
        while pending:
            routine = pending.pop()
            size += len(routine.instructions)
            for block in routine.blocks:
                last = block.instructions[-1]
                if last.callee and last.target is not None and last.target not in seen:
                    seen.add(last.target)
                    pending.append(self._guest.programs.routines[last.target])
        return size

    def _make(self) -> Executor:
        level, plan = self._account.level, self._plans[self._is_watched]
        executor: Executor
        if level == PYTHON:
            take_over = self._take_over if self._engine == "auto" else None
            executor = PythonTier(self._guest, plan, take_over)
        else:
            from emu.ebpf.engine.llvm.tier import LlvmTier

            executor = LlvmTier(self._guest, plan, optimises=level == OPTIMISED)
        self._executors[level, self._is_watched] = executor
        return executor

"""Fuzz one target with atheris: `python fuzz/run.py traces --seconds 600`.

A target is a module `fuzz_NAME.py` with `seeds()`, `mutate(data, rng)` and `check(data)`, which
may raise emu.Error and nothing else. docs/limits.md lists them.
"""

import argparse
import faulthandler
import hashlib
import importlib
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGETS = sorted(path.stem.removeprefix("fuzz_") for path in HERE.glob("fuzz_*.py"))

INPUT_SECONDS = 20  # of CPU; counting coverage makes Python several times slower
INPUT_BYTES = 1 << 17
RESIDENT_MIB, ADDRESS_SPACE_MIB = 2048, 8192  # a guest may reserve 2 GiB that it never touches


class TooSlow(BaseException):
    """Not an Exception, so that no handler in emu can hide it."""


class Campaign:
    """Saves the first input that fails in each place, and goes on."""

    def __init__(self, target, crashes, seconds):
        self.target, self.crashes, self.seconds = target, crashes, seconds
        self.started, self.inputs, self.places = time.monotonic(), 0, set()

    def take(self, data):
        from emu import Error

        self.inputs += 1
        signal.setitimer(signal.ITIMER_PROF, INPUT_SECONDS)
        try:
            with suppress(Error):
                self.target.check(data)
        except (Exception, TooSlow) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.save(data, error)
        if (elapsed := time.monotonic() - self.started) > self.seconds:
            spent = f"{elapsed:.0f} s ({time.process_time():.0f} s of CPU)"
            print(f"{self.inputs:,} inputs in {spent}, {len(self.places)} findings")
            sys.stdout.flush()
            os._exit(bool(self.places))  # libFuzzer would report any other way out as a crash

    def save(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        place = type(error), *((frame.filename, frame.lineno) for frame in frames[-2:])
        if place not in self.places:
            self.places.add(place)
            path = self.crashes / digest(data)
            path.write_bytes(data)
            print(f"FINDING {path}", *traceback.format_exception(error), sep="\n", flush=True)


def digest(data):
    return hashlib.sha1(data).hexdigest()


def too_slow(*_):
    raise TooSlow(f"one input took more than {INPUT_SECONDS} s")


def fuzz(name, folder, seconds):
    import atheris

    corpus, crashes = folder / name / "corpus", folder / name / "crashes"
    for path in (corpus, crashes):
        path.mkdir(parents=True, exist_ok=True)
    tempfile.tempdir = str(folder / name)
    # emu imports its modules on first use, so the import hook stays for the whole run.
    with atheris.instrument_imports(include=["emu"], enable_loader_override=False):
        # The compiler knows a function's source by its bytecode, which counting coverage changes.
        importlib.import_module("emu.jit.compiler.unit").outline = lambda code: code.co_firstlineno
        target = importlib.import_module(f"fuzz_{name}")
        for seed in target.seeds():
            (corpus / digest(seed)).write_bytes(seed)

        def mutate(data, most, seed):
            rng = random.Random(seed)
            if rng.random() < 0.2:
                return atheris.Mutate(data, most)
            return target.mutate(data, rng)[:most]

        flags = [f"-max_len={INPUT_BYTES}", f"-timeout={6 * INPUT_SECONDS}", "-len_control=0"]
        flags += [f"-rss_limit_mb={RESIDENT_MIB}", f"-artifact_prefix={crashes}/"]
        campaign = Campaign(target, crashes, seconds)
        signal.signal(signal.SIGPROF, too_slow)
        atheris.Setup([name, *flags, str(corpus)], campaign.take, custom_mutator=mutate)
        atheris.Fuzz()


def reproduce(name, path):
    from emu import Error

    try:
        importlib.import_module(f"fuzz_{name}").check(path.read_bytes())
    except Error as error:
        print(f"refused: {error}")


def main():
    parser = argparse.ArgumentParser(description="Fuzz one of emu's parsers, or its eBPF engine.")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("inputs", nargs="*", type=Path, help="run these saved inputs, and no more")
    parser.add_argument("--seconds", type=float, default=60)
    scratch = Path(tempfile.gettempdir(), f"emu-fuzz-{os.getuid()}")
    parser.add_argument("--folder", type=Path, default=scratch, help="for corpora and findings")
    options = parser.parse_args()
    faulthandler.enable()
    sys.path.append(str(HERE.parent / "tests" / "support"))
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_MIB << 20,) * 2)
    for path in options.inputs:
        reproduce(options.target, path)
    if not options.inputs:
        fuzz(options.target, options.folder, options.seconds)


if __name__ == "__main__":
    main()

"""All of emu's own virtual methods translate, though a run may reach only a few."""

import pkgutil
from importlib import import_module

import emu.ebpf
import emu.instrument
from emu.jit import Record, units
from emu.jit.compiler.unit import Unit
from emu.jit.language import runtime
from emu.jit.language.scope import Scope


def translate(function, owner, way_in):
    scope = Scope(function, owner, runtime, units.resolve)
    return Unit(scope, units.resolve).translate(function, owner, way_in)


def descendants(kind):
    for each in kind.__subclasses__():
        yield each
        yield from descendants(each)


def test_every_virtual_method_of_every_record():
    for package in (emu.ebpf, emu.instrument):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for kind in {kind for kind in descendants(Record) if kind.__module__.startswith("emu.")}:
        for index, name in enumerate(kind._methods_):
            method = getattr(kind, name)
            assert "@entry" in translate(getattr(method, "fget", method), kind, str(index))

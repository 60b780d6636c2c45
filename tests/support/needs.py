"""What a test may need from the machine. Each function returns it, or skips with the reason."""

import functools
import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
EXAMPLES = ROOT / "examples"


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"../shared/{relative} is absent")
    return path


def program(name):
    path = shutil.which(name)
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        pytest.skip(f"the Python package {name} is not installed")


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="emu-tests-")


@functools.cache
def debian_objects():
    """The eBPF objects of Debian's libxdp1 and libbpf-tools."""
    folder = Path(_scratch().name) / "debian"
    command = [sys.executable, shared("ebpf/collect-objects"), folder]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("libxdp1 and libbpf-tools are not installed")
    return sorted(folder.glob("*.o"))


def kernel_run(*args):
    """Run the kernel oracle and return its standard output."""
    command = [sys.executable, shared("oracle/kernel-run"), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this machine cannot load eBPF")
    if "libbpf.so.1" in done.stderr:
        pytest.skip("libbpf is not installed")
    assert done.returncode == 0, done.stderr
    return done.stdout

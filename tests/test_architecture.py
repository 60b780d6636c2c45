"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
import tomllib

import pytest
from needs import EXAMPLES, ROOT

import emu
from emu.guests import GUESTS


def emu_imports(folder):
    """Each file with each dotted name under `emu` that it imports."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((path, name) for name in names if name.startswith("emu."))


@pytest.mark.parametrize("folder", ["loaders", "instrument"])
def test_the_lower_layers_import_errors_alone(folder):
    allowed = (f"emu.{folder}.", "emu.errors.", "emu.jit.")
    assert [found for found in emu_imports(folder) if not found[1].startswith(allowed)] == []


def test_tools_use_the_public_api_alone():
    public = {f"emu.{name}" for name in emu.__all__}
    found = (f for f in emu_imports("tools") if not f[1].startswith("emu.tools.formats."))
    assert [(path, name) for path, name in found if name not in public] == []
    assert [path.name for path in (ROOT / "tools").glob("_*.py")] == ["__init__.py"]


@pytest.mark.parametrize("guest", GUESTS)
def test_only_a_guest_imports_its_package(guest):
    inside = (found for found in emu_imports("emu") if ".surface." not in found[1])
    importers = {path for path, name in inside if name.startswith(f"emu.{guest}.")}
    assert [path for path in importers if ROOT / "emu" / guest not in path.parents] == []


def test_every_export_exists():
    assert all(getattr(emu, name) for name in emu.__all__)


def test_the_wheel_lists_every_package_and_tool():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = {
        ".".join(("emu", *path.parent.relative_to(ROOT).parts[folder == "emu" :]))
        for folder in ("emu", "instrument", "loaders", "tools")
        for path in (ROOT / folder).rglob("__init__.py")
    }
    assert set(project["tool"]["setuptools"]["packages"]) == packages
    tools = {path.stem for path in (ROOT / "tools").glob("[a-z]*.py")}
    assert set(project["project"]["entry-points"]["emu.tools"]) == tools


def test_a_short_run_imports_nothing_heavy():
    script = "import sys; from emu.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "run", "-t", "inscount", EXAMPLES / "gateway.bpf.o"]
    loaded = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert "emu.ebpf.machine" in loaded
    assert not loaded & {"numpy", "llvmlite", "unicorn", "rich", "importlib.metadata", "msgpack"}

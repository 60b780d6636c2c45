"""The import rules of docs/architecture.md."""

import ast
import subprocess
import sys
import tomllib

import networkx
import pytest
from needs import EXAMPLES, ROOT

import emu
from emu.guests import GUESTS

FOLDERS = ("emu", "instrument", "loaders", "tools")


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


def file_of(name):
    """The module that a dotted name is, or is in."""
    parts = name.split(".")[1:]
    while True:
        for base in (ROOT / "emu", ROOT):
            path = base.joinpath(*parts)
            for file in (path.with_suffix(".py"), path / "__init__.py"):
                if file.exists() and file.relative_to(ROOT).parts[0] in FOLDERS:
                    return file
        parts.pop()


def folder_of(path):
    """The files directly in emu/ are both its bottom and its top, so each stands alone."""
    return path if path.parent == ROOT / "emu" else path.parent


def outer_folder_of(path):
    return ROOT.joinpath(*path.relative_to(ROOT).parts[: 2 if ROOT / "emu" in path.parents else 1])


@pytest.mark.parametrize("unit", [lambda path: path, folder_of, outer_folder_of])
def test_there_is_no_import_circle(unit):
    """Imports for types alone count, as do those inside functions."""
    imports = (found for folder in FOLDERS for found in emu_imports(folder))
    graph = networkx.DiGraph((unit(path), unit(file_of(name))) for path, name in imports)
    circles = [part for part in networkx.strongly_connected_components(graph) if len(part) > 1]
    assert [sorted(str(path.relative_to(ROOT)) for path in part) for part in circles] == []


def test_native_code_is_made_in_one_place():
    sources = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.*")]
    assert [path for path in sources if path.suffix in (".ll", ".c")] == []
    users = [p for p in sources if p.suffix == ".py" and "import llvmlite" in p.read_text()]
    assert {path.parent for path in users} == {ROOT / "emu/jit/machine"}


@pytest.mark.parametrize("folder", ["loaders", "instrument"])
def test_the_lower_layers_import_errors_and_the_compiler_alone(folder):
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
    for_type_checkers = [
        name.rpartition(".")[2] for path, name in emu_imports("emu") if path.samefile(emu.__file__)
    ]
    assert sorted(for_type_checkers) == emu.__all__


def test_the_wheel_lists_every_package_and_tool():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = {
        ".".join(("emu", *path.parent.relative_to(ROOT).parts[folder == "emu" :]))
        for folder in FOLDERS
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

"""The examples in the README and the docs run, and their links lead somewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from needs import EXAMPLES, ROOT, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_commands(block):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for part in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.M)[1:]:
        command, *shown = part.splitlines()
        if command.startswith("make -C examples/"):
            program("clang-19"), program("bpftool")
        elif not command.startswith("emu "):
            continue
        done = subprocess.run(
            command, shell=True, env=environment, text=True, capture_output=True, errors="replace"
        )
        printed = done.stdout + done.stderr
        faults = any(line.startswith("fault:") for line in shown)
        assert done.returncode == faults, f"{command}\n{printed}"
        for line in shown:
            pattern = ".*".join(re.escape(piece) for piece in line.strip().split("..."))
            assert re.search(pattern, printed), f"{command} did not print {line!r}:\n{printed}"


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if named := re.match(r"(?:#|;|//) file: (\S+)", block):
            Path(named[1]).write_text(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "console":
            run_commands(block)


@each_page
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_helpers_page_is_current():
    page = runpy.run_path(ROOT / "docs/make_helpers_page.py")["page"]()
    assert page == (ROOT / "docs/helpers.md").read_text(), "run docs/make_helpers_page.py"


UNTYPED = "# mypy: allow-untyped-defs, allow-untyped-calls\n"
MISTAKES = [
    "session.mapz",
    "session.relink()",
    "session.run(pakcet=b'')",
    "session.run(args=5)",
    "session.restore(None)",
    "emu.anything",
]


def test_mypy_accepts_the_library_examples_and_rejects_mistakes(tmp_path):
    """The examples are written without annotations, and their bodies are checked all the same."""
    for page in PAGES:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
        library = "".join(block for block in blocks if not block.startswith("# file:"))
        if "import emu" in library:
            (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text(UNTYPED + library)
    opening = ["import emu", "session = emu.Session('x.o')"]
    (tmp_path / "mistakes.py").write_text("\n".join([*opening, *MISTAKES]))
    command = [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")]
    printed = subprocess.run(command, cwd=ROOT, text=True, capture_output=True).stdout
    found = set(re.findall(r"(\w+)\.py:(\d+): error", printed))
    assert found == {("mistakes", str(3 + n)) for n in range(len(MISTAKES))}, printed

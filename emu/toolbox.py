"""Making tools from what users type: `NAME[:option=value,...]`."""

import inspect
import os
import re
import sys
from collections import abc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any, get_type_hints

from emu import hints
from emu.errors import ToolError, UsageError, unknown_name
from emu.files import read_bytes
from emu.instrument.tool import Tool

ENTRY_POINT_GROUP = "emu.tools"
FILE_MODULE = "emu_tool_"  # how the name of a tool file's module starts

_ITEM = re.compile(r"""([^,=]*+)(?:(=)\s*+(?:(["'])(.*?)\3\s*(?=,|$)|([^,]*)))?""", re.S)

ToolSpec = str | os.PathLike[str] | Tool | type[Tool]


def make_tools(specs: Iterable[ToolSpec] | ToolSpec) -> dict[str, Tool]:
    """Tools by name, in order. A second tool of one name is `name#2`."""
    tools: dict[str, Tool] = {}
    for spec in listed_tools(specs):
        try:
            name, tool = _make_tool(spec)
        except SystemExit as error:
            raise _exited(getattr(spec, "__name__", spec), error) from None
        unique, copies = name, 1
        while unique in tools:
            copies += 1
            unique = f"{name}#{copies}"
        tools[unique] = tool
    return tools


def blame_exit(error: BaseException, tools: Mapping[str, Tool]) -> BaseException:
    """A ToolError in place of a tool's `sys.exit`, which would end a run with no report."""
    entry = error.__traceback__ if isinstance(error, SystemExit) else None
    while entry:
        frame, entry = entry.tb_frame, entry.tb_next
        module, owner = frame.f_globals.get("__name__", ""), frame.f_code.co_qualname
        for name, tool in tools.items():
            for kind in type(tool).__mro__:
                is_its_own = owner.startswith(f"{kind.__qualname__}.") or module.startswith(
                    FILE_MODULE
                )
                if module == kind.__module__ and is_its_own:
                    return _exited(name, error)
    return error


def _exited(tool: object, error: BaseException) -> ToolError:
    return ToolError(
        f"tool {tool} called sys.exit({error}); to end a run early, call context.stop()"
    )


def listed_tools(specs: Iterable[ToolSpec] | ToolSpec) -> Iterable[ToolSpec]:
    """One tool needs no list around it."""
    return [specs] if isinstance(specs, str | os.PathLike | Tool | type) else specs


def split_spec(spec: str) -> tuple[str, str]:
    """The tool's name or file, and its options."""
    path, suffix, options = spec.partition(".py:")
    if suffix and ":" not in os.path.basename(path):
        return path + ".py", options
    if os.path.isfile(spec):
        return spec, ""
    name, _, options = spec.partition(":")
    return name, options


def installed_tools() -> dict[str, Any]:
    """The entry points of every installed tool, by name."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def find_tool(name: str) -> type[Tool]:
    if name.endswith(".py") or os.sep in name:
        return _tool_in(_run_file(name), name)
    # Scanning the installed packages takes a fifth of a short run, so bundled tools skip it.
    bundled = find_spec(f"{ENTRY_POINT_GROUP}.{name}") if name.isalnum() else None
    if bundled and not bundled.submodule_search_locations:  # a folder is no tool
        return _tool_in(import_module(bundled.name), name)
    installed = installed_tools()
    if name not in installed:
        raise UsageError(unknown_name("tool", name, installed))
    found = installed[name].load()
    return found if _is_tool(found) else _tool_in(found, name)


def tool_options(tool: type[Tool]) -> dict[str, inspect.Parameter]:
    parameters = list(inspect.signature(tool.__init__).parameters.values())[1:]
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _make_tool(spec: ToolSpec) -> tuple[str, Tool]:
    if isinstance(spec, type) and issubclass(spec, Tool):
        spec = spec()
    if isinstance(spec, Tool):
        return spec._emu.name or type(spec).__name__.lower(), spec
    where, options = split_spec(os.fspath(spec))
    name = os.path.basename(where).removesuffix(".py")
    tool = find_tool(where)
    return name, tool(**_parse_options(name, tool, options))


def _run_file(path: str) -> ModuleType:
    try:
        code = compile(read_bytes(path), path, "exec")
    except SyntaxError as error:
        raise ToolError(f"{path}:{error.lineno or 1}: SyntaxError: {error.msg}") from None
    module = ModuleType(FILE_MODULE + re.sub(r"\W", "_", os.path.abspath(path)))
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    folder = os.path.dirname(os.path.abspath(path))
    sys.path.append(folder)  # like a script, it may import its neighbours
    try:
        exec(code, vars(module))
    finally:
        sys.path.remove(folder)
    return module


def _is_tool(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Tool)


def _tool_in(module: ModuleType, where: str) -> type[Tool]:
    own = {v for v in vars(module).values() if _is_tool(v) and v.__module__ == module.__name__}
    leaves: list[type[Tool]] = [
        tool for tool in own if not any(tool in other.__mro__[1:] for other in own)
    ]
    if len(leaves) != 1:
        found = ", ".join(sorted(tool.__name__ for tool in leaves)) or "none"
        raise ToolError(f"{where}: must define one subclass of emu.Tool, but has {found}")
    return leaves[0]


def _parse_options(name: str, tool: type[Tool], text: str) -> dict[str, Any]:
    known, options, key = tool_options(tool), {}, ""
    words: dict[str, list[str]] = {}
    for first, value in _items(text):
        if (option := first.strip().replace("-", "_")) in known:
            key, hint = option, _hint(tool, known[option])
            if value is None and bool not in hints.alternatives(hint):
                raise UsageError(f"tool {name}: option {key} needs a value: {key}=...")
            earlier = words.get(key, []) if hints.takes_several(hint) else []
            words[key] = [*earlier, "true" if value is None else value]
        elif key and value is None and hints.takes_several(hint):
            words[key].append(first.strip())
        elif key and value is None and hints.takes_text(hint) and not _is_typo(option, known):
            words[key][-1] += f",{first.rstrip()}"
        else:
            advice = (
                f'; for a comma in a value, write {key}="..."'
                if key and hints.takes_text(hint)
                else ""
            )
            raise UsageError(f"tool {name}: {unknown_name('option', option, known)}{advice}")
    for key, parameter in known.items():
        if key in words:
            try:
                options[key] = hints.convert(words[key], hint := _hint(tool, parameter))
            except ValueError:
                wrong = f"is {hints.describe(hint)}, not {','.join(words[key])!r}"
                raise UsageError(f"tool {name}: option {key} {wrong}") from None
        elif parameter.default is parameter.empty:
            raise UsageError(f"tool {name}: option {key} is required: {name}:{key}=...")
    return options


def _items(text: str) -> Iterator[tuple[str, str | None]]:
    """`NAME` or `NAME=VALUE`, between commas. A value in quotes may hold anything."""
    for first, equals, quote, quoted, bare in _ITEM.findall(text):
        if first.strip() or equals:
            yield first, (quoted if quote else bare.strip()) if equals else None


def _is_typo(word: str, options: Iterable[str]) -> bool:
    from difflib import get_close_matches

    return bool(get_close_matches(word.lower(), options, cutoff=0.8))


def _hint(tool: type[Tool], parameter: inspect.Parameter) -> Any:
    """Each is resolved alone, since another may name what only a type checker imports."""
    names = inspect.unwrap(tool.__init__).__globals__
    if isinstance(parameter.annotation, str) and "Path" in parameter.annotation:
        names = vars(import_module("pathlib")) | names
    with suppress(NameError, SyntaxError):
        one = SimpleNamespace(__annotations__={"it": parameter.annotation})
        if (hint := get_type_hints(one, vars(abc) | names)["it"]) not in (Any, parameter.empty):
            return hint
    return hints.hint_for(None if parameter.default is parameter.empty else parameter.default)

"""Filling in the templates. The page's policy lets only its own script and style run."""

import base64
import hashlib
import os
from collections.abc import Sequence
from importlib.resources import files
from typing import IO
from urllib.parse import urlencode

import jinja2

from emu.report.chapter import Chapter
from emu.views import svg
from emu.views.colours import DARK, LIGHT, Theme
from emu.views.text import Data, one_line

_SCRIPTS = ("dom", "model", "code", "inspector", "graph", "registers", "flame", "main")


def write_page(
    out: IO[str], trace: str, chapters: Sequence[Chapter], sources: list[Data], notes: list[str]
) -> None:
    style = "".join(
        (
            _heat_colours(LIGHT),
            f"@media (prefers-color-scheme:dark){{{_heat_colours(DARK)}}}",
            svg.STYLE,
            *map(_asset, ("page.css", "code.css")),
        )
    )
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    template = _environment().get_template("page.html")
    page = template.generate(
        trace=os.path.basename(trace),
        chapters=chapters,
        page_notes=notes,
        data={"files": sources, "runs": [chapter.data for chapter in chapters]},
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
    )
    out.writelines(page)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        number="{:,}".format, hex=hex, basename=os.path.basename, urlencode=_query
    )
    return environment


def _printable(value: object) -> object:
    """Spell out controls in all that a template prints, except what it marks as safe."""
    return one_line(value) if type(value) is str else value


def _query(fields: dict[str, object]) -> str:
    return urlencode({key: one_line(str(value)) for key, value in fields.items()}, safe="/:")


def _asset(name: str) -> str:
    return files("emu.report").joinpath(name).read_text("utf-8")


def _heat_colours(theme: Theme) -> str:
    return f":root{{{''.join(f'--heat-{n}:{colour};' for n, colour in enumerate(theme.heat, 1))}}}"


def _hash(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()

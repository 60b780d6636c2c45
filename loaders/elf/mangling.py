"""C++ and Rust symbols, as their source spells them."""

import re

# Rust's older scheme is C++'s, with a hash for a last name and escapes for punctuation.
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}(?: \(\..*\))?$")
_RUST_ESCAPE = re.compile(r"(?:(?<!\w)_)?\$(?:u([0-9a-f]{2})|(SP|BP|RF|LT|GT|LP|RP|C))\$")
_RUST_SIGNS = dict(zip(("SP", "BP", "RF", "LT", "GT", "LP", "RP", "C"), "@*&<>(),", strict=True))


def demangle(symbol: str) -> str:
    """Anything that is not mangled stays as it is."""
    if not symbol.startswith(("_Z", "_R")):
        return symbol
    import pycxxfilt

    try:
        name: str = pycxxfilt.demangle(symbol) or symbol
    except ValueError:
        return symbol
    path, is_rust = _RUST_HASH.subn("", name)
    return _RUST_ESCAPE.sub(_rust_sign, path).replace("..", "::") if is_rust else name


def without_parameters(name: str) -> str:
    """`shapes::area` for `shapes::area(int) const`. A clone, such as `(.cold)`, stays whole."""
    name, at_sign, stub = name.partition("@")
    depth, end = 0, name.rfind(")")
    for at in range(end, 0, -1):
        depth += (name[at] == ")") - (name[at] == "(")
        if not depth:
            name = name if name[at - 1] == " " or "::" in name[end:] else name[:at]
            break
    return name + at_sign + stub


def _rust_sign(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else _RUST_SIGNS[escape[2]]

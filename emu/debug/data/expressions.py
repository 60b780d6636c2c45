"""C expressions, with `$register` and `map[key]`. None of them can change anything."""

import operator
import re
from collections.abc import Callable

from emu.debug.data.state import State
from emu.debug.data.values import INT, LONG, WORD, Type, Value
from emu.errors import UsageError

Expression = Callable[[State, int], Value]  # given the state and a frame's number

MAX_TOKENS = 200
_TOKEN = re.compile(r'"[^"]*"|\'.\'|\$?\w+|->|<<|>>|[<>=!]=|&&|\|\||\S')
_CAST = re.compile(r"\( ((?:[A-Za-z_]\w* )+)((?:\* )*)\) (\S)")
_TYPE_WORDS = re.compile(r"(?:struct|union|enum|unsigned|signed|char|short|int|long|_*[us]\d+) ")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {symbol: n for n, level in enumerate(_LEVELS) for symbol in level.split()}
_COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_COMPARISONS |= {">": operator.gt, ">=": operator.ge}
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: a >> (b & 63),
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: _quotient(a, b),
    "%": lambda a, b: a - b * _quotient(a, b),
}


def parse(text: str) -> Expression:
    parser = _Parser(text)
    expression = parser.binary(0)
    if parser.tokens:
        raise parser.error()
    return expression


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, _TOKEN.findall(text)
        if len(self.tokens) > MAX_TOKENS:
            raise UsageError(f"an expression has at most {MAX_TOKENS} names, numbers and signs")

    def error(self) -> UsageError:
        if self.tokens[:1] == ["="]:
            return UsageError("a saved run cannot be changed; to compare, use ==")
        where = repr(self.tokens[0]) if self.tokens else "its end"
        return UsageError(f"syntax error in {self.text.strip()!r}, at {where}")

    def binary(self, least: int) -> Expression:
        left = self._unary()
        while self.tokens and _PRECEDENCE.get(self.tokens[0], -1) >= least:
            symbol = self.tokens.pop(0)
            left = _binary(symbol, left, self.binary(_PRECEDENCE[symbol] + 1))
        return left

    def _take(self, pattern: str) -> str:
        if not self.tokens or not re.fullmatch(pattern, self.tokens[0]):
            raise self.error()
        return str(self.tokens.pop(0))

    def _unary(self) -> Expression:
        if self.tokens and self.tokens[0] in ("*", "&", "-", "~", "!"):
            symbol, operand = self.tokens.pop(0), self._unary()
            return lambda state, frame: _unary(symbol, operand(state, frame), state)
        cast = _CAST.match(" ".join(self.tokens))
        if cast and (cast[2] or _TYPE_WORDS.match(cast[1]) or re.match(r"[\w$(]", cast[3])):
            del self.tokens[: self.tokens.index(")") + 1]
            name, stars, operand = cast[1].strip(), cast[2].count("*"), self._unary()
            return lambda state, frame: _cast(name, stars, operand(state, frame), state)
        expression = self._primary()
        while self.tokens and self.tokens[0] in (".", "->", "["):
            if self.tokens.pop(0) == "[":
                expression = _element(expression, self._index())
            else:
                expression = _field(expression, self._take(r"\w+"))
        return expression

    def _index(self) -> Expression:
        index = self.binary(0)
        self._take(r"\]")
        return index

    def _primary(self) -> Expression:
        token = self._take(r"\(|'.'|\$?\w+")
        if token == "(":
            inner = self.binary(0)
            self._take(r"\)")
            return inner
        if token[0] == "$":
            return lambda state, frame: state.register_value(token[1:])
        if token[0] == "'" or token[0].isdigit():
            number = ord(token[1]) if token[0] == "'" else _number(token)
            type_ = INT if number < 1 << 31 else LONG if number < 1 << 63 else WORD
            return lambda state, frame: Value.number(type_, number, state.read)
        if self.tokens[:1] != ["["]:
            return lambda state, frame: state.find(token, frame)
        del self.tokens[0]
        if self.tokens and len(self.tokens[0]) > 1 and self.tokens[0][0] == '"':
            text = self.tokens.pop(0)[1:-1]
            self._take(r"\]")
            return lambda state, frame: state.entry(token, state.inspector.key(token, text))
        return _entry_or_element(token, self._index())


def _number(token: str) -> int:
    digits = token.rstrip("uUlL")
    try:
        number = int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
    except ValueError:
        number = 1 << 64
    if number >> 64:
        raise UsageError(f"{token:.40} is no number of 64 bits")
    return number


def _field(whole: Expression, name: str) -> Expression:
    return lambda state, frame: whole(state, frame).field(name)


def _element(whole: Expression, index: Expression) -> Expression:
    return lambda state, frame: whole(state, frame).element(int(index(state, frame)))


def _entry_or_element(name: str, index: Expression) -> Expression:
    def evaluate(state: State, frame: int) -> Value:
        key, inspector = index(state, frame), state.inspector
        if name not in inspector.maps or state.variables(frame, name):
            return state.find(name, frame).element(int(key))
        given = int(key) if key.type.sort == "integer" else bytes(key)
        return state.entry(name, inspector.key(name, given))

    return evaluate


def _cast(name: str, stars: int, value: Value, state: State) -> Value:
    type_ = state.find_type(name)
    for _ in range(stars):
        type_ = type_.pointer
    if type_.sort not in ("integer", "pointer"):
        raise UsageError(f"cast to an integer or a pointer, as in *({name} *)")
    return Value.number(type_, int(value), state.read)


def _unary(symbol: str, value: Value, state: State) -> Value:
    if symbol == "*" and value.type.sort == "integer":
        return Value(INT, state.read, int(value))
    if symbol == "*":
        return value.element(0)
    if symbol == "&":
        if value.address is None:
            raise UsageError(f"{value.name or 'that value'} is not in memory here")
        return Value.number(value.type.pointer, value.address, state.read)
    if symbol == "!":
        return Value.number(INT, not int(value), state.read)
    number = -int(value) if symbol == "-" else ~int(value)
    return Value.number(_common(value.type, INT), number, state.read)


def _binary(symbol: str, left: Expression, right: Expression) -> Expression:
    def evaluate(state: State, frame: int) -> Value:
        a = left(state, frame)
        if symbol in ("&&", "||"):
            is_settled = bool(int(a)) == (symbol == "||")
            return Value.number(
                INT, bool(int(a if is_settled else right(state, frame))), state.read
            )
        b = right(state, frame)
        if symbol in ("+", "-") and a.type.sort in ("pointer", "array"):
            target = a.type.target
            if symbol == "-" and b.type.sort != "integer":
                return Value.number(LONG, _quotient(int(a) - int(b), target.size or 1), state.read)
            moved = _ARITHMETIC[symbol](int(a), int(b) * (target.size or 1))
            return Value.number(target.pointer, moved, state.read)
        type_ = _common(a.type, INT if symbol in ("<<", ">>") else b.type)
        x, y = (int(Value.number(type_, int(each), state.read)) for each in (a, b))
        if symbol in _COMPARISONS:
            return Value.number(INT, _COMPARISONS[symbol](x, y), state.read)
        return Value.number(type_, _ARITHMETIC[symbol](x, y), state.read)

    return evaluate


def _common(*types: Type) -> Type:
    """C's usual conversions."""
    if any(type_.sort != "integer" for type_ in types):
        return WORD
    size = max(INT.size, *(type_.size for type_ in types))
    signed = all(type_.signed or type_.size < size for type_ in types)
    return Type(f"{'s' if signed else 'u'}{8 * size}", size, signed=signed)


def _quotient(a: int, b: int) -> int:
    if not b:
        raise UsageError("division by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

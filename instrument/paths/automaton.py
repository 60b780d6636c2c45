"""A state machine that remembers its moves, so that known ones run at the speed of C."""

from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate
from typing import Any, Generic, TypeVar

State = TypeVar("State", bound=Hashable)

_MOST_STATES = 1 << 17


class Node(dict[int, "Node[State]"], Generic[State]):
    """A state, and the node that each symbol seen so far leads to."""

    __slots__ = ("automaton", "state")
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, automaton: "Automaton[State]", state: State) -> None:
        self.automaton, self.state = automaton, state

    def __missing__(self, symbol: int) -> "Node[State]":
        self[symbol] = following = self.automaton.node(self.automaton.move(self.state, symbol))
        return following


class Automaton(Generic[State]):
    def __init__(self, move: Callable[[State, int], State]) -> None:
        self.move = move
        self._nodes: dict[State, Node[State]] = {}

    def node(self, state: State) -> Node[State]:
        if state not in self._nodes:
            self._nodes[state] = Node(self, state)
        return self._nodes[state]

    def run(self, state: State, symbols: Iterable[int]) -> list[Node[State]]:
        """The node after each symbol."""
        if len(self._nodes) > _MOST_STATES:
            for node in self._nodes.values():
                node.clear()
            self._nodes.clear()
        advance: Callable[[Any, Any], Any] = dict.__getitem__
        return list(accumulate(symbols, advance, initial=self.node(state)))[1:]

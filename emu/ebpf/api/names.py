"""What the programs, maps and globals of a session's objects are called."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping

from emu.errors import UsageError


def labels_of(paths: Iterable[str]) -> list[str]:
    """`lib/root.bpf.o` is `root`, and a second of that name is `root#2`."""
    labels, copies = [], Counter[str]()
    for path in paths:
        copies[stem := os.path.basename(path).partition(".")[0]] += 1
        labels.append(stem if copies[stem] == 1 else f"{stem}#{copies[stem]}")
    return labels


class Names:
    """Each can be written OBJECT:NAME, and must be if several objects have the name.

    Those in `common` are one thing, which goes by the plain name.
    """

    def __init__(
        self, by_object: Mapping[str, Iterable[str]], common: Container[tuple[str, str]] = ()
    ) -> None:
        places = [(label, name) for label, names in by_object.items() for name in names]
        copies = Counter(name for _, name in places)
        self.of = {
            place: place[1] if copies[place[1]] == 1 or place in common else ":".join(place)
            for place in places
        }
        self.places = {listed: place for place, listed in self.of.items()}

    def get(self, name: str) -> str | None:
        """How it is listed."""
        if name in self.places:
            return name
        if choices := [listed for (_, own), listed in self.of.items() if own == name]:
            raise UsageError(f"several objects have {name}; write {' or '.join(choices)}")
        label, _, own = str(name).partition(":")
        return self.of.get((label, own))

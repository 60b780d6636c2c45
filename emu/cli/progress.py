"""A progress bar on standard error, for work that turns out to be long."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from emu.terminal import printable

if TYPE_CHECKING:
    from threading import Event

_DELAY_SECONDS, _REDRAW_SECONDS = 1.0, 0.1


class Progress:
    """Call it with the share that is done, or None if that is unknown.

    Work that `shares_output` prints as it goes, so it gets no bar where the two would mix.
    """

    def __init__(self, *, shares_output: bool = False) -> None:
        self._visible = sys.stderr.isatty() and not (shares_output and sys.stdout.isatty())
        self._share: float | None = None

    def __call__(self, share: float | None) -> None:
        self._share = share

    @contextmanager
    def showing(self, label: str) -> Iterator[None]:
        if not self._visible:
            yield
            return
        import threading

        self._share, done = None, threading.Event()
        painter = threading.Thread(target=self._paint, args=(label, done), daemon=True)
        painter.start()
        try:
            yield
        finally:
            done.set()
            painter.join()

    def _paint(self, label: str, done: "Event") -> None:
        if done.wait(_DELAY_SECONDS):
            return
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        task = bar.add_task(printable(label), total=None)
        with bar:
            while not done.wait(_REDRAW_SECONDS):
                if (share := self._share) is not None:
                    bar.update(task, total=1, completed=min(share, 0.999))
                bar.refresh()

"""Progress of long jobs, shown on a terminal only."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 0.5


@contextlib.contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call, from one thread, with each amount done. Quick jobs show nothing."""
    show_at = time.monotonic() + _QUIET_SECONDS
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    done = 0
    show: Callable[[int], None] | None = None

    def advance(amount: int) -> None:
        nonlocal done, show
        done += amount
        if show is None and on_terminal and time.monotonic() >= show_at:
            show = stack.enter_context(_bar(description, total))
        if show:
            show(done)

    with contextlib.ExitStack() as stack:
        yield advance


@contextlib.contextmanager
def _bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,}" if total is None else "{task.percentage:.0f}%"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)

"""Where a loader stands: what it has delivered, and where its next pass starts."""

import sys
from typing import NamedTuple

from feedline.arguments import whole
from feedline.run.order import Cursor


class Mark(NamedTuple):
    """A cursor with what it takes to finish the pass that reached it."""

    epoch: int
    position: int
    #: The epoch in which that pass began.
    first_epoch: int
    #: The last batch of the epoch before is handed out, and the caller's loop is still on it.
    on_last_batch: bool = False

    @classmethod
    def start_of(cls, epoch: int) -> "Mark":
        return cls(epoch, 0, epoch)


class Span(NamedTuple):
    """What one pass covers."""

    start: Cursor
    first_epoch: int
    end_epoch: int | None


class Place:
    """A loader's `sampler`: trainers call `set_epoch` on it."""

    def __init__(self) -> None:
        #: What a state holds. After a `break` it lies before the start of the next pass.
        self.reached = self._start = Mark.start_of(0)
        #: The start comes from a state, and no pass has used it yet.
        self.restored = False
        self._chosen = False

    @property
    def epoch(self) -> int:
        """The epoch in which the next pass starts."""
        return self._start.epoch

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of this epoch, unless an unused restored position lies in it."""
        epoch, start = whole("epoch", epoch), self._start
        if self.restored and start.on_last_batch and epoch == start.epoch - 1:
            self._start = Mark(epoch, sys.maxsize, start.first_epoch)  # Nothing of it is left.
        elif not (self.restored and epoch == start.epoch):
            self.reached = self._start = Mark.start_of(epoch)
            self.restored, self._chosen = False, True

    def restore(self, mark: Mark) -> None:
        self.reached = self._start = mark
        self.restored = self._chosen = True

    def span(self, epochs: int | None) -> Span:
        """The next pass. A restored one ends where the pass that was saved would have ended."""
        epoch, position, first, _ = self._start
        if epochs is not None and first + epochs <= epoch:
            first = epoch
        return Span(Cursor(epoch, position), first, None if epochs is None else first + epochs)

    def begin(self) -> None:
        """A pass takes the start for itself."""
        self._start = Mark.start_of(self.epoch)
        self.restored = self._chosen = False

    def advance(self, span: Span, after: Cursor) -> None:
        """A pass delivers a batch, which uses up that batch's epoch."""
        self.reached = Mark(*after, span.first_epoch, on_last_batch=not after.position)
        unused = after.epoch + (after.position > 0)
        if unused > self.epoch and not self._chosen:
            self._start = Mark.start_of(unused)

    def finish(self, span: Span) -> None:
        """The caller's loop has run to its end."""
        assert span.end_epoch is not None
        if not self._chosen:
            self.reached = self._start = Mark.start_of(max(span.end_epoch, self.epoch))

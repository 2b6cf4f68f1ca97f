"""Where a loader stands: what it has delivered, and where its next pass starts."""

import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.order.epochs import Cursor
from feedline.util.arguments import whole
from feedline.util.callers import Call, is_inside_loop


class Checkpoint(NamedTuple):
    """A cursor with what it takes to finish the pass that reached it."""

    epoch: int
    position: int
    #: The epoch in which that pass began.
    first_epoch: int
    #: The last batch of the epoch before is handed out, and the caller's loop is still on it.
    on_last_batch: bool = False

    @classmethod
    def start_of(cls, epoch: int) -> "Checkpoint":
        return cls(epoch, 0, epoch)


class Extent(NamedTuple):
    """What one pass covers."""

    start: Cursor
    first_epoch: int
    end_epoch: int | None


@dataclass(eq=False)
class Progress:
    """How far one pass has come."""

    extent: Extent
    #: It began inside a loop over another pass, and so never moves the state.
    nested: bool = False
    #: Its caller holds each batch for a step before it uses it, so the state stays one behind.
    held: bool = False
    #: Where the program asked for a recent batch.
    asked_at: list[Call] = field(default_factory=list)
    batches: int = 0
    #: After its latest batch.
    checkpoint: Checkpoint | None = None
    #: The first epoch that it has not touched.
    unused: int = 0


class Position:
    """Several passes may be open at once. State and epoch follow one of them, the main pass.

    A pass that starts inside a `for` loop over another is never the main one. Where the program
    calls `next` itself, an open pass may be a training run that is interrupted to show a few
    batches, or an iterator that was used for that and never closed. So the main pass changes only
    once other passes have delivered more batches in a row than it has delivered in all.
    """

    def __init__(self) -> None:
        #: What a state holds. After a `break` it lies before the start of the next pass.
        self.reached = self._start = Checkpoint.start_of(0)
        #: The start comes from a state, and no pass has used it yet.
        self.restored = False
        self._chosen = False
        self._open: list[Progress] = []
        self._main: Progress | None = None
        self._steps_of_others = 0
        #: The first epoch that no pass at all has touched.
        self._unused = 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no passes."""
        return vars(self) | {"_open": [], "_main": None}

    @property
    def epoch(self) -> int:
        """The epoch in which the next main pass starts."""
        return self._start.epoch

    @property
    def first_batch_waits(self) -> bool:
        """The caller of the main pass holds its first batch, and has not used it yet."""
        return bool(self._main and self._main.held and self._main.batches == 1)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of this epoch, unless an unused restored position lies in it."""
        epoch, start = whole("epoch", epoch), self._start
        if self.restored and start.on_last_batch and epoch == start.epoch - 1:
            self._start = Checkpoint(
                epoch, sys.maxsize, start.first_epoch
            )  # Nothing of it is left.
        elif not (self.restored and epoch == start.epoch):
            self.reached = self._start = Checkpoint.start_of(epoch)
            self.restored, self._chosen = False, True

    def restore(self, checkpoint: Checkpoint) -> None:
        self.reached = self._start = checkpoint
        self.restored = self._chosen = True

    def extent(self, epochs: int | None, nested: bool = False) -> Extent:
        """The next pass. A restored one ends where the pass that was saved would have ended."""
        epoch, position, first, _ = self._start
        if nested or (self._main and not self._chosen):
            epoch, position, first, _ = Checkpoint.start_of(self._unused)
        if epochs is not None and first + epochs <= epoch:
            first = epoch
        return Extent(Cursor(epoch, position), first, None if epochs is None else first + epochs)

    def is_in_a_loop(self, stack: list[Call]) -> bool:
        """Whether a pass that starts here lies inside a `for` loop over an open one."""
        return not self._chosen and any(is_inside_loop(one.asked_at, stack) for one in self._open)

    def begin(self, progress: Progress) -> None:
        """A pass takes the start for itself, unless it is nested."""
        if progress.nested:
            return
        if self._chosen:
            self._open, self._main, self._unused = [], None, self.epoch
        self._open.append(progress)
        self._start = Checkpoint.start_of(self.epoch)
        self.restored = self._chosen = False

    def advance(self, progress: Progress, after: Cursor) -> None:
        """A pass delivers a batch, which uses up that batch's epoch."""
        before, progress.checkpoint = (
            progress.checkpoint,
            Checkpoint(*after, progress.extent.first_epoch, not after[1]),
        )
        progress.batches += 1
        unused = after.epoch + (after.position > 0)
        # Within an epoch, a step of the only pass changes nothing else.
        is_alone = self._main is progress and len(self._open) == 1 and not self._steps_of_others
        if (is_alone and unused == progress.unused) or self._move(progress, unused):
            self.reached = (before or self.reached) if progress.held else progress.checkpoint

    def finish(self, progress: Progress) -> None:
        """The caller's loop has run to its end."""
        assert progress.extent.end_epoch is not None
        if self._move(progress, progress.extent.end_epoch) and not self._chosen:
            self.reached = self._start

    def end(self, progress: Progress) -> None:
        """A pass is over, for whatever reason."""
        self._open = [one for one in self._open if one is not progress]
        if self._main is progress:
            self._main = None
            if self._steps_of_others:  # The program never came back to it.
                self._use_up(self._unused)

    def _move(self, progress: Progress, unused: int) -> bool:
        """Notes a step of a pass, and gives whether that is the main one."""
        progress.unused, self._unused = unused, max(self._unused, unused)
        if progress.nested:
            return False
        if self._main not in (None, progress):
            self._steps_of_others += 1
            if self._steps_of_others <= self._lead():
                return False
        self._main, self._steps_of_others = progress, 0
        # Passes that run side by side, as in `zip`, each use up an epoch. A look does not.
        beside = (one.unused for one in self._open if one.batches >= min(progress.batches, 2))
        self._use_up(max([unused, *beside]))
        return True

    def _lead(self) -> int:
        """The steps that others may take. A pass that has given its last batch allows one look."""
        main = self._main
        if main and main.checkpoint and main.checkpoint.epoch != main.extent.end_epoch:
            return main.batches
        return 1

    def _use_up(self, unused: int) -> None:
        if unused > self.epoch and not self._chosen:
            self._start = Checkpoint.start_of(unused)

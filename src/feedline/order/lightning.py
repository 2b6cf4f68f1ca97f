"""Lightning's Trainer takes a loader as it is, but counts epochs and batches in its own way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from feedline.order.position import Position
from feedline.util.callers import callers, module_of

_PACKAGES = ("lightning.", "pytorch_lightning.")


@dataclass(frozen=True)
class Sampler:
    """A loader's `sampler`, on which trainers call `set_epoch`."""

    _place: Position
    _steps_per_epoch: Callable[[], int]

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of this epoch, unless an unused restored position lies in it."""
        if _calling_loop("evaluation_loop") and interrupts_training(self._place):
            return None
        if (loop := _calling_loop("fit_loop")) is None:
            return self._place.set_epoch(epoch)
        batches = loop.trainer.num_training_batches
        resumes = self._place.restored and 0 < loop.batch_idx + 1 < batches
        # Where Lightning fetches ahead, the epoch's pass has begun by now.
        if not (resumes or self._place.first_batch_waits):
            # One of Lightning's epochs may span several of the loader's.
            spanned = math.ceil(batches / self._steps_per_epoch()) if batches < math.inf else 1
            self._place.set_epoch(epoch * spanned)


def fetches_ahead() -> bool:
    """Whether Lightning asks for this batch a step early, as it does where it knows no length."""
    for frame in callers():
        fetcher = _running(frame, "fetchers")
        if getattr(fetcher, "prefetch_batches", 0):
            return fetcher.length is None
    return False


def interrupts_training(place: Position) -> bool:
    """Whether Lightning trains on this loader, while validation or a hook is what reads it now."""
    fetcher = None
    for frame in callers():
        fetcher = fetcher or _running(frame, "fetchers")
        if loop := _running(frame, "fit_loop"):
            loaders = getattr(loop._combined_loader, "flattened", ())
            trains_on_it = any(getattr(one, "_place", None) is place for one in loaders)
            return trains_on_it and fetcher is not loop._data_fetcher
    return False


def _calling_loop(module: str) -> Any:
    """The innermost of Lightning's loops, if it is from that module and calls by itself."""
    for frame in callers():
        if not module_of(frame).startswith(_PACKAGES):
            break
        if _running(frame, "fit_loop") or _running(frame, "evaluation_loop"):
            return _running(frame, module)
    return None


def _running(frame: FrameType, module: str) -> Any:
    """The object whose method this is, if it comes from that module of Lightning's loops."""
    name = module_of(frame)
    found = name.startswith(_PACKAGES) and name.endswith(f".loops.{module}")
    return frame.f_locals.get("self") if found else None

"""Copies batches to a GPU from pinned memory, on a side stream and one batch ahead of use."""

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.engine.batches.assemble import Batch
from feedline.engine.batches.buffers import BufferPool, Bytes
from feedline.engine.builder import FinishedBatch
from feedline.errors import ArgumentError
from feedline.handover.base import Batches
from feedline.handover.pinned import PinnedPool
from feedline.handover.torch import TorchHandover
from feedline.ops.values import Linear, Round
from feedline.plan.defer import Scaling, defer_scaling
from feedline.plan.planner import Plans

_MOST_COPIES = 2


class Gpu:
    """Every call into CUDA. Nothing starts it before the first pass."""

    def __init__(self, device: Any) -> None:
        if (count := torch.cuda.device_count()) <= (device.index or 0):
            raise ArgumentError(
                f'device="{device}" is not there: torch {torch.__version__} finds {count} GPUs. '
                "Leave device out for tensors on the CPU."
            )
        self.device = device

    def open(self) -> None:
        """Settles a plain "cuda" on the consumer's GPU, since each thread has its own default."""
        if self.device.index is None:
            self.device = torch.device("cuda", torch.cuda.current_device())

    def pinned(self, size: int) -> Bytes:
        # Otherwise every rank would open a context on the first GPU.
        with torch.cuda.device(self.device):
            memory: Bytes = torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()
        return memory

    def side_stream(self) -> contextlib.AbstractContextManager[Any]:
        context: contextlib.AbstractContextManager[Any] = torch.cuda.stream(self._side)
        return context

    def upload(self, tensor: Any) -> Any:
        # Images are pinned already. A copy of labels from pageable memory would wait for theirs.
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def mark(self) -> Any:
        """An event that happens once the side stream has done what it was given so far."""
        return self._side.record_event()

    def publish(self, event: Any, tensors: list[Any]) -> None:
        """Makes tensors of the side stream safe to use, and to drop, on the consumer's stream."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(event)
        for tensor in tensors:
            tensor.record_stream(stream)

    @functools.cached_property
    def _side(self) -> Any:
        # One for all passes: torch keeps freed memory apart by stream.
        return torch.cuda.Stream(self.device)


class _Copy(NamedTuple):
    event: Any
    #: Referring to the host's arrays keeps the pool from lending their memory again.
    source: Batch


class CudaHandover(TorchHandover):
    holds = _MOST_COPIES

    def __init__(self, layout: str, gpu: Gpu) -> None:
        super().__init__(layout, gpu.device)
        self._gpu = gpu
        self._scaling: Scaling | None = None
        self._note = ""
        self._pool: Callable[[], PinnedPool | None] = lambda: None
        self._constants: dict[bytes, Any] = {}

    def pool(self, jobs: int, sizes: Sequence[int | None]) -> BufferPool:
        pool = PinnedPool(jobs, sizes, self._gpu.pinned)
        self._pool = weakref.ref(pool)  # A closed loader gives its memory back.
        return pool

    def host_plans(self, plans: Plans) -> Plans:
        plans, self._scaling, self._note = defer_scaling(plans)
        return plans

    def notes(self) -> list[str]:
        return [self._note]

    def deliver(self, batches: Batches, fields: Sequence[str] | None) -> Batches:
        self._gpu.open()
        self._reserve()
        copies: deque[_Copy] = deque()
        ahead: deque[tuple[FinishedBatch, Any]] = deque()
        with contextlib.closing(batches):
            try:
                try:
                    for finished in batches:
                        self._reserve()
                        ahead.append(self._send(finished, fields, copies))
                        if len(ahead) > 1:
                            yield self._publish(*ahead.popleft())
                except Exception:
                    # Looking ahead must not cost the consumer the batch before a failure.
                    if ahead:
                        yield self._publish(*ahead.popleft())
                    raise
                if ahead:
                    yield self._publish(*ahead.popleft())
            finally:
                for copy in copies:
                    copy.event.synchronize()

    def place(self, name: str, tensor: Any) -> Any:
        tensor = self._gpu.upload(tensor)
        return self._scaled(tensor, self._scaling) if name == "image" and self._scaling else tensor

    def _reserve(self) -> None:
        if pool := self._pool():
            pool.reserve()

    def _send(
        self, finished: FinishedBatch, fields: Sequence[str] | None, copies: deque[_Copy]
    ) -> tuple[FinishedBatch, Any]:
        while copies and (len(copies) >= _MOST_COPIES or copies[0].event.query()):
            copies[0].event.synchronize()
            copies.popleft()
        with self._gpu.side_stream():
            try:
                batch = self.batch(finished.batch, fields)
                valid = finished.batch.get("valid")
                if self._scaling and valid is not None and not valid.all():
                    # Scaling has moved the padded rows away from zero.
                    padded = ~batch["valid"].view(-1, 1, 1, 1)
                    for image in _tensors(batch["image"]):
                        image.masked_fill_(padded, 0)
                if self._scaling and self._scaling.padded:
                    sizes = finished.batch["image_size"]
                    views = sizes if isinstance(sizes, list) else [sizes]
                    for image, own in zip(_tensors(batch["image"]), views, strict=False):
                        self._scaling.clear_padding(image, own, self.layout != "NHWC")
            finally:
                copies.append(_Copy(self._gpu.mark(), finished.batch))
        return finished._replace(batch=batch), copies[-1].event

    def _publish(self, finished: FinishedBatch, event: Any) -> FinishedBatch:
        self._gpu.publish(event, list(_tensors(list(finished.batch.values()))))
        return finished

    def _scaled(self, image: Any, scaling: Scaling) -> Any:
        """A kernel for each operation: a fused multiply-add would round unlike the host."""
        for op in scaling.ops:
            if isinstance(op, Round):
                image = image.to(getattr(torch, op.dtype))
            elif isinstance(op, Linear):
                image = image - self._per_channel(op.centre, image)
                image *= self._per_channel(op.gain, image)
                if np.any(op.bias) or not np.signbit(op.bias).all():  # Adding -0.0 changes no bit.
                    image += self._per_channel(op.bias, image)
        return image.to(getattr(torch, scaling.dtype))

    def _per_channel(self, values: Any, image: Any) -> Any:
        first = self.layout == "NCHW"
        # Views that are stacked repeat the values.
        column = np.resize(np.float32(values), image.shape[1 if first else 3])
        if (key := column.tobytes()) not in self._constants:
            self._constants[key] = self._gpu.upload(torch.from_numpy(column))
        return self._constants[key].view((-1, 1, 1) if first else -1)


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif isinstance(value, torch.Tensor):
        yield value

"""A loader for Keras 3's `fit`, `evaluate` and `predict`, on any backend."""

import copy
import math
import threading
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from feedline.adapters.batches import batch_schema, by_name, real_rows, require_loader, varying_axes
from feedline.errors import ArgumentError, OutOfRangeError
from feedline.loader import Loader
from feedline.steps.batch.step import PerView
from feedline.util.arguments import one_of
from feedline.util.callers import callers, module_of


class KerasDataset(keras.utils.PyDataset):  # type: ignore[misc]
    """Gives Keras `(x, y)`, or `(x, y, weight)` under last="pad". One Keras epoch is one pass.

    Within an epoch batches come in the loader's order, whichever index Keras asks for, so the
    loader's `shuffle` counts and that of `fit` does not.

    Padded rows have no weight. `predict` and a model's `metrics` ignore weights, so for those the
    padded rows are left out.

    Args:
        x, y: The fields for inputs and targets, or a tuple or dict of fields. Data without labels
            gives inputs alone.
    """

    def __init__(self, loader: Loader, x: Any = "image", y: Any = "label") -> None:
        super().__init__()
        self.loader = require_loader("KerasDataset", loader, "numpy")
        self._x, self._y = x, y
        self._batches: Iterator[Any] | None = None
        self._in_epoch = self._was_reset = self._unpadded = False
        # TensorFlow asks for batches from its own threads.
        self._lock = threading.Lock()

    @property
    def num_batches(self) -> int | None:
        return None if self._endless else len(self.loader)

    @property
    def callback(self) -> Any:
        """For `fit(callbacks=)`: follows Keras's count of epochs, as a resumed run needs."""
        return keras.callbacks.LambdaCallback(on_epoch_begin=self._follow)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        return map(self._arranged, self.loader)

    def __getitem__(self, index: int) -> Any:
        if index == 1 and any(frame.f_code.co_name == "get_tf_dataset" for frame in callers()):
            return self._arranged(self._of_other_sizes(self._look_up(0)))
        with self._lock:
            batch = self._next() if self._in_epoch or self._batches else self._look_up(index)
        return self._arranged(batch)

    def on_epoch_begin(self) -> None:
        if self.workers > 1 or self.use_multiprocessing:
            raise ArgumentError(
                "Keras's workers would mix up or repeat a loader's batches. Leave workers and "
                "use_multiprocessing as they are: the loader has threads of its own."
            )
        self._unpadded = self.loader.arguments["last"] == "pad" and _ignores_weights()
        if (distribution := keras.distribution.distribution()) is not None:
            self._check(distribution)
        self._in_epoch = True

    def on_epoch_end(self) -> None:
        with self._lock:
            if not (self._endless and self._was_reset):
                self._batches = None
            self._in_epoch, self._was_reset = False, True

    @property
    def _endless(self) -> bool:
        return self.loader.arguments["epochs"] is None

    def _check(self, distribution: Any) -> None:
        shard = (distribution.data_shard_id, distribution.num_data_shards)
        if (distribution.auto_shard_dataset and shard[1] > 1) or shard != self.loader.shard:
            raise ArgumentError(
                f"Keras's distribution makes this process's shard {shard}, and the loader must "
                "take exactly that. Set the distribution's auto_shard_dataset to False, and give "
                "the loader shard=(distribution.data_shard_id, distribution.num_data_shards)."
            )
        short = self.loader._order().short_steps()
        if self._unpadded and (short or self.loader.arguments["on_error"] == "skip"):
            raise ArgumentError(
                "a distribution needs the padded rows, but predict() and a model's metrics= would "
                "count them as samples. Compile with weighted_metrics= instead. To predict, call "
                'predict_on_batch on the loader\'s batches, and keep the rows that are "valid".'
            )

    def _follow(self, epoch: int, logs: Any) -> None:
        if not self._endless:
            self.loader.set_epoch(epoch * self.loader.arguments["epochs"])

    def _next(self) -> Any:
        # Keras wants a whole epoch, also of a loader that was restored to the middle of one.
        while self._batches is None or (batch := next(self._batches, None)) is None:
            # Keras builds its model on a first batch, and then ends that "epoch": a copy serves it.
            self._batches = iter(self.loader if self._was_reset else copy.copy(self.loader))
        return batch

    def _look_up(self, index: int) -> Any:
        """A batch of the coming pass, which stays unused."""
        if not 0 <= index < (self.num_batches or math.inf):
            raise OutOfRangeError(f"there is no batch {index}")
        twin = copy.copy(self.loader)
        twin.skip(index)
        return twin.peek()

    def _of_other_sizes(self, batch: Any) -> dict[str, Any]:
        """On TensorFlow, Keras fixes each size on which its first two batches agree."""
        fields = by_name(self.loader, batch)
        schema = batch_schema(self.loader, fields)

        def grown(name: str, value: Any, view: int = 0) -> Any:
            if isinstance(value, PerView):
                return PerView(grown(name, one, view) for view, one in enumerate(value))
            if not isinstance(value, np.ndarray):
                return value
            axes = varying_axes(self.loader, schema, name, value.ndim, view)
            return np.pad(value, [(0, int(axis in axes)) for axis in range(value.ndim)])

        return {name: grown(name, value) for name, value in fields.items()}

    def _arranged(self, batch: Any) -> tuple[Any, ...]:
        fields = by_name(self.loader, batch)
        if self._unpadded:
            fields = real_rows(fields)

        def pick(name: str) -> Any:
            value = fields[one_of("each of x and y", name, fields)]
            if not isinstance(value, list):
                return value
            if all(isinstance(item, str) for item in value):
                return np.array(value, object)
            if not isinstance(value, PerView):
                raise ArgumentError(
                    f'the rows of "{name}" form no array: they differ in shape or are no numbers '
                    "or text. Pad them to one shape with a Map, or leave the field out of x and y."
                )
            return tuple(value)

        x = keras.tree.map_structure(pick, self._x)
        if self._y is None or (self._y == "label" and "label" not in fields):
            return (x,)
        y = keras.tree.map_structure(pick, self._y)
        return (x, y, self._weights(fields["valid"])) if "valid" in fields else (x, y)

    def _weights(self, valid: Any) -> Any:
        """Keras divides the loss by all rows, so the real ones make up for the padded ones."""
        if self._unpadded:
            return valid.astype("float32")
        order = self.loader._order()
        return valid.astype("float32") * (order.steps() * order.global_batch / order.length)


def _ignores_weights() -> bool:
    """Whether the Keras method that is reading would take a row without weight for a sample."""
    for frame in callers():
        model = frame.f_locals.get("self") if module_of(frame).startswith("keras.") else None
        if isinstance(model, keras.Model):
            # get_compile_config() would fail on any schedule, loss or metric without get_config.
            compiled = getattr(model, "_compile_config", None)
            has_metrics = compiled is None or bool(compiled.config.get("metrics"))
            return frame.f_code.co_name == "predict" or has_metrics
    return False

"""Hugging Face's Trainer, fed by loaders."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply

from feedline.adapters.batches import require_loader
from feedline.errors import ArgumentError
from feedline.loader import Loader

_INPUT_NAMES = {"image": "pixel_values", "label": "labels"}
_NO_SAMPLE = -1


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A Trainer whose train, evaluation and test datasets may be loaders with framework="torch".

    Batch size, order and shard are the loader's. Evaluation counts every sample once on any number
    of processes, and a checkpoint resumes mid-epoch without reading the batches before it.

    Args:
        input_names: The argument of the model's `forward` that each field goes to. By default
            "image" goes to `pixel_values` and "label" to `labels`. Other fields are left out.
    """

    args: Any

    def __init__(
        self, *args: Any, input_names: Mapping[str, str] = _INPUT_NAMES, **kwargs: Any
    ) -> None:
        self._input_names = dict(input_names)
        super().__init__(*args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        if self.train_dataset.arguments["epochs"] not in (1, None):
            raise ArgumentError(
                "the Trainer counts the epochs: set num_train_epochs, and leave the loader's out"
            )
        return _TrainingBatches(self.train_dataset, self._input_names)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _TrainingBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return _TrainingBatches(dataloader.loader, self._input_names, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not isinstance(data, Loader):
            return super().get_eval_dataloader(eval_dataset)
        return _EvaluationBatches(data, self._input_names, self.accelerator)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        return self.get_eval_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, _EvaluationBatches):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        given = self.args
        self.args = copy.copy(given)
        # The loop repeats each batch's loss this many times, and `gather` keeps one a sample.
        self.args.per_device_eval_batch_size = dataloader.loader.batch_size
        # For that the loss must be this rank's own mean.
        self.args.average_tokens_across_devices = False
        self.gather_function = dataloader.gather
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.args = given
            self.gather_function = self.accelerator.gather_for_metrics


class _Batches:
    def __init__(self, loader: Loader, names: dict[str, str]) -> None:
        self.loader, self._names = require_loader("Trainer", loader, "torch"), names
        if loader.arguments["fields"] is not None:
            raise ArgumentError(
                "the Trainer takes batches by name: leave the loader's fields out, and choose "
                "them with Trainer(input_names=)"
            )
        self.dataset = loader.dataset

    def __len__(self) -> int:
        return len(self.loader)

    def _inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments, without padded rows."""
        # Data without labels can still be predicted.
        if missing := self._names.keys() - batch.keys() - {"label"}:
            raise ArgumentError(f"input_names has {sorted(missing)}, but a batch has {list(batch)}")
        inputs = {to: batch[name] for name, to in self._names.items() if name in batch}
        if "valid" in batch and not batch["valid"].all():
            inputs = recursively_apply(lambda tensor: tensor[batch["valid"]], inputs)
        return inputs


class _TrainingBatches(_Batches):
    def __init__(self, loader: Loader, names: dict[str, str], done: int = 0) -> None:
        super().__init__(loader, names)
        self._done = done

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.loader.skip(self._done)
        return map(self._inputs, self.loader)


class _EvaluationBatches(_Batches, DataLoaderStateMixin):  # type: ignore[misc]
    """Ranks may have unequally many rows, which the Trainer's own gathering cannot take."""

    def __init__(self, loader: Loader, names: dict[str, str], accelerator: Any) -> None:
        super().__init__(loader, names)
        if loader.arguments["epochs"] != 1:
            raise ArgumentError(
                "a loader for evaluation must end after one epoch: leave epochs out"
            )
        self._accelerator, self.gradient_state = accelerator, accelerator.gradient_state

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.begin()  # Tells batch_eval_metrics which batch is the last.
        try:
            for step, batch in enumerate(self.loader, 1):
                self.end_of_dataloader = step == len(self.loader)
                index = batch["index"][batch["valid"]] if "valid" in batch else batch["index"]
                self._rows = len(index)
                everyone = self._of_all_ranks(index).cpu().numpy()
                found, places = np.unique(everyone, return_index=True)
                self._places = torch.from_numpy(places[found != _NO_SAMPLE])
                inputs = self._inputs(batch)
                # Not every model takes an empty batch. The blank row is not gathered.
                yield inputs if self._rows else recursively_apply(_blank_row, inputs)
        finally:
            self.end()

    def gather(self, tensors: Any) -> Any:
        """A row for each sample that any rank has in this step, in the order of the data."""
        return recursively_apply(lambda tensor: self._of_all_ranks(tensor)[self._places], tensors)

    def _of_all_ranks(self, tensor: Any) -> Any:
        shape = (self.loader.batch_size, *tensor.shape[1:])
        rows = torch.full(shape, _NO_SAMPLE, device=self._accelerator.device).to(tensor.dtype)
        rows[: self._rows] = tensor[: self._rows]
        return self._accelerator.gather(rows)


def _blank_row(tensor: Any) -> Any:
    return tensor.new_zeros((1, *tensor.shape[1:]))

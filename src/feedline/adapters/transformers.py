"""Hugging Face's Trainer, fed by loaders."""

import copy
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply

from feedline.adapters.batches import by_name, require_loader
from feedline.adapters.detection import DetectionLabels, as_rows
from feedline.adapters.model_inputs import ModelInputs
from feedline.errors import ArgumentError
from feedline.loader import Loader
from feedline.steps.batch.text import Tokenize

_INPUT_NAMES = {"image": "pixel_values", "label": "labels"}
_NO_SAMPLE = -1


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A Trainer whose train, evaluation and test datasets may be loaders with framework="torch".

    Batch size, order and shard are the loader's. Evaluation counts every sample once on any number
    of processes, and a checkpoint resumes mid-epoch without reading the batches before it.

    Args:
        input_names: The argument of the model's `forward` that a field goes to, or None to leave
            it out. By default "image" goes to `pixel_values` and "label" to `labels`. Any other
            field goes to the argument of its own name, if there is one. A detector such as DETR
            gets boxes and their classes as `labels`, in the form that its processor gives.
    """

    args: Any

    def __init__(
        self, *args: Any, input_names: Mapping[str, str | None] = _INPUT_NAMES, **kwargs: Any
    ) -> None:
        self._input_names = input_names
        super().__init__(*args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        if self.train_dataset.arguments["epochs"] not in (1, None):
            raise ArgumentError(
                "the Trainer counts the epochs: set num_train_epochs, and leave the loader's out"
            )
        return _TrainingBatches(self.train_dataset, self._inputs(self.train_dataset))

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _TrainingBatches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return _TrainingBatches(dataloader.loader, self._inputs(dataloader.loader), num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not isinstance(data, Loader):
            return super().get_eval_dataloader(eval_dataset)
        return _EvaluationBatches(data, self._inputs(data), self.accelerator)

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

    def prediction_step(
        self, model: Any, inputs: Any, prediction_loss_only: bool, ignore_keys: Any = None
    ) -> Any:
        of_a_loader = isinstance(getattr(self.gather_function, "__self__", None), _Batches)
        lists = [name for name in self.label_names if isinstance(inputs.get(name), list)]
        if of_a_loader and lists == ["labels"] and _is_for_a_detector(inputs["labels"]):
            # Its loss for each term has no row for each sample.
            config = getattr(self.model, "config", None)
            ignored = ignore_keys or getattr(config, "keys_to_ignore_at_inference", [])
            loss, outputs, labels = super().prediction_step(
                model, inputs, prediction_loss_only, [*ignored, "loss_dict"]
            )
            return loss, outputs, labels and as_rows(labels)
        if of_a_loader and lists and not prediction_loss_only:
            raise ArgumentError(
                f'evaluation gathers a row for each sample, but "{lists[0]}" is a list. Evaluate '
                "with a data_collator that makes it a tensor, or with prediction_loss_only=True."
            )
        return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys)

    def _inputs(self, loader: Loader) -> ModelInputs:
        self._set_signature_columns_if_needed()
        collator = self.data_collator
        has_tokens = any(isinstance(step, Tokenize) for step in loader.pipeline)
        only_pads = has_tokens and type(collator) is transformers.DataCollatorWithPadding
        if only_pads or collator is transformers.default_data_collator:
            collator = None  # It only pads or stacks rows, which the loader has done.
        parameters = inspect.signature(self.model.forward).parameters.values()
        takes_any = collator or any(one.kind is one.VAR_KEYWORD for one in parameters)
        return ModelInputs(
            self._input_names,
            self._input_names is _INPUT_NAMES,
            # The Trainer adds these two for its collators.
            {*self._signature_columns} - ({"label", "label_ids"} - {p.name for p in parameters}),
            bool(takes_any) and not self.args.remove_unused_columns,
            collator,
            DetectionLabels.of(loader),
        )


def _is_for_a_detector(labels: list[Any]) -> bool:
    return isinstance(labels[0], dict) and "class_labels" in labels[0]


class _Batches:
    def __init__(self, loader: Loader, inputs: ModelInputs) -> None:
        self.loader, self._model_inputs = require_loader("Trainer", loader, "torch"), inputs
        if loader.arguments["fields"] is not None:
            raise ArgumentError(
                "the Trainer takes batches by name: leave the loader's fields out, and choose "
                "them with Trainer(input_names=)"
            )
        self.dataset = loader.dataset

    def __len__(self) -> int:
        return len(self.loader)

    def _inputs(self, batch: dict[str, Any]) -> Any:
        return self._model_inputs(by_name(self.loader, batch))


class _TrainingBatches(_Batches):
    def __init__(self, loader: Loader, inputs: ModelInputs, done: int = 0) -> None:
        super().__init__(loader, inputs)
        self._done = done

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.loader.skip(self._done)
        return map(self._inputs, self.loader)


class _EvaluationBatches(_Batches, DataLoaderStateMixin):  # type: ignore[misc]
    """Ranks may have unequally many rows, which the Trainer's own gathering cannot take."""

    def __init__(self, loader: Loader, inputs: ModelInputs, accelerator: Any) -> None:
        super().__init__(loader, inputs)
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
                yield self._inputs(batch if self._rows else self._stand_in)
        finally:
            self.end()

    def gather(self, tensors: Any) -> Any:
        """A row for each sample that any rank has in this step, in the order of the data."""
        return recursively_apply(lambda tensor: self._of_all_ranks(tensor)[self._places], tensors)

    @functools.cached_property
    def _stand_in(self) -> Any:
        """Not every model or collator takes an empty batch. This sample is not gathered."""
        alone = {"batch_size": 1, "shard": False, "last": "drop", "threads": 1, "prefetch": 0}
        plain = dict.fromkeys(("cache", "cache_budget", "cache_dir", "executor"))
        with Loader(**{**self.loader.arguments, **alone, **plain}) as loader:
            return loader.peek()

    def _of_all_ranks(self, tensor: Any) -> Any:
        if len(tensor) < self._rows:
            raise ArgumentError(
                f"evaluation needs a row for each of the batch's {self._rows} samples, but the "
                f"model or the data_collator gave a tensor of shape {list(tensor.shape)}. Evaluate "
                "with a collator that pads, or with prediction_loss_only=True."
            )
        shape = (self.loader.batch_size, *tensor.shape[1:])
        rows = torch.full(shape, _NO_SAMPLE, device=self._accelerator.device).to(tensor.dtype)
        rows[: self._rows] = tensor[: self._rows]
        return self._accelerator.gather(rows)

"""From a loader's batch to the arguments of a Hugging Face model's `forward`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from feedline.adapters.batches import real_rows
from feedline.adapters.detection import DetectionLabels
from feedline.errors import ArgumentError
from feedline.steps.batch.patches import packed_fields
from feedline.steps.batch.step import PerSample, PerView

# The loader adds them. They are no fields of the data.
_BOOKKEEPING = ("index", "valid")


class _Example(dict[str, Any]):
    """One sample for a collator. It holds the model's arguments, and gives any field if asked."""

    fields: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.fields[name]


@dataclass(frozen=True)
class ModelInputs:
    #: The argument that a field goes to, or None to leave it out.
    names: Mapping[str, str | None]
    names_are_default: bool
    #: The arguments that the model takes by name.
    arguments: set[str]
    #: Fields go on even without such an argument, as under `remove_unused_columns=False`.
    keeps_unused: bool
    collator: Callable[[list[Any]], Any] | None
    detection_labels: DetectionLabels

    def __call__(self, batch: dict[str, Any]) -> Any:
        batch = real_rows(batch)
        if self.names_are_default and not self.collator:
            batch = batch | self._implied(batch)
        sources = self._sources(batch)
        if self.collator:
            return self.collator(_examples(batch, sources))
        for name in sources.values():
            asked_for = name in self.names and not self.names_are_default
            if not (asked_for or _is_tensors(batch[name])):
                raise ArgumentError(
                    f'the model takes "{name}", whose rows form no tensor: they differ in shape or '
                    "are no numbers. Give the Trainer a data_collator that pads or encodes them. "
                    f'Or add "{name}" to input_names: with an argument\'s name to pass the rows as '
                    "a list, or with None to leave them out."
                )
        return {argument: _as_argument(batch[name]) for argument, name in sources.items()}

    def _implied(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Arguments that transformers' own processors and collators would add."""
        if "return_loss" in self.arguments and "input_ids" in batch:  # As CLIP and SigLIP ask.
            return {"return_loss": True}
        if "labels" not in self.arguments or "label" in batch or "boxes" in self.arguments:
            return {}
        labels = self.detection_labels(batch)
        return {} if labels is None else {"labels": PerSample(labels)}

    def _sources(self, batch: dict[str, Any]) -> dict[str, str]:
        """The field for each argument."""
        # Data without labels can still be predicted, and patches take the place of the image.
        optional = self.names.keys() if self.names_are_default else {"label"}
        if missing := {name for name, to in self.names.items() if to} - batch.keys() - optional:
            raise ArgumentError(f"input_names has {sorted(missing)}, but a batch has {list(batch)}")
        renamed = {to: name for name, to in self.names.items() if to and name in batch}
        if self.names_are_default:
            # A field with the argument's name comes first, as does an argument with the field's.
            renamed = {
                to: name
                for to, name in renamed.items()
                if to not in batch and (to in self.arguments or name not in self.arguments)
            }
        spoken_for = {name for name, to in self.names.items() if not to or to in (*renamed, *batch)}
        others = [name for name in batch if name not in spoken_for and self._takes(name, batch)]
        return {name: name for name in others} | renamed

    def _takes(self, name: str, batch: dict[str, Any]) -> bool:
        if name in self.arguments:
            return True
        usable = self.collator is not None or _is_tensors(batch[name])
        return self.keeps_unused and usable and name not in _BOOKKEEPING


def _examples(batch: dict[str, Any], sources: dict[str, str]) -> list[_Example]:
    examples = []
    for name, patches in packed_fields(batch).items():
        batch = batch | {name: patches.split(batch["image_grid_thw"].prod(1).tolist())}
    for row in range(len(batch["index"])):
        fields = {name: _item(column, row) for name, column in batch.items()}
        examples.append(_Example({argument: fields[name] for argument, name in sources.items()}))
        examples[-1].fields = fields
    return examples


def _item(column: Any, row: int) -> Any:
    if isinstance(column, PerView):
        return [_item(view, row) for view in column]
    return _as_argument(column[row])


def _as_argument(value: Any) -> Any:
    """Rows that form no tensor are still NumPy's, which the Trainer would leave on the host."""
    if isinstance(value, list):
        return list(map(_as_argument, value))
    if type(value) is dict:
        return {name: _as_argument(item) for name, item in value.items()}
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return torch.tensor(value.copy()) if is_numbers else value


def _is_tensors(column: Any) -> bool:
    if isinstance(column, PerView):
        return all(map(_is_tensors, column))
    return isinstance(column, PerSample | bool) or torch.is_tensor(column)

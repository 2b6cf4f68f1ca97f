from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.spec import numpy_dtype
from feedline.steps.batch.step import BatchStep, PerSample, WholeBatch
from feedline.util.arguments import is_from, one_of
from feedline.util.rng import Draws


@dataclass(frozen=True)
class MapBatch(BatchStep):
    """Run a Python function on each finished batch, on a worker thread.

    Args:
        fn: Takes the batch as a dict, and returns a dict of the fields that change or are new.
            A field that it sets to None is dropped. A torchvision transform gets image and label.
        input: "numpy", with images in the loader's layout, or "torch", with images as NCHW.
        rng: Also pass a NumPy generator that depends only on seed, epoch, batch and step.
    """

    sees_finished_objects = True
    adds = None

    fn: Callable[..., Any]
    input: str = "numpy"
    rng: bool = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise ArgumentError(f"MapBatch takes a function, not {self.fn!r}")
        one_of("input", self.input, ("numpy", "torch"))
        if self.input == "numpy" and is_from(self.fn, "torchvision"):
            raise ArgumentError(
                f"{type(self.fn).__name__} is a torchvision transform, which leaves a NumPy array "
                'untouched. Write MapBatch(transform, input="torch").'
            )

    @property
    def random(self) -> bool:
        return self.rng

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        turns = self.input == "torch" and not batch.channels_first
        turned = {image.name for image in batch.stated.images if turns}
        given = dict(batch.fields)
        if self.input == "torch":
            given = {name: _to_torch(v, name in turned) for name, v in given.items()}
        result: Any
        if not is_from(self.fn, "torchvision"):
            result = self.fn(given, rng.generator(0)) if self.rng else self.fn(given)
        elif "label" in given:
            image, label = self.fn(given["image"], given["label"])
            result = {"image": image, "label": label}
        else:
            result = {"image": self.fn(given["image"])}
        if not isinstance(result, Mapping):
            raise TypeError(f"it must return a dict of fields, not {type(result).__name__}")
        listed = {name for name, value in batch.fields.items() if isinstance(value, PerSample)}
        own = {n: PerSample(v) for n, v in result.items() if n in listed and isinstance(v, list)}
        changed = {name: _to_numpy(own.get(name, v), name in turned) for name, v in result.items()}
        ours = [view for name in batch.fields for view in batch.views(name)]
        for name in listed:
            batch.fields[name].mapped(ours.append)
        changed = {name: _owned(value, ours) for name, value in changed.items()}
        fields = changed if result is given else batch.fields | changed
        batch.fields = {name: value for name, value in fields.items() if value is not None}


def _to_torch(value: Any, turn: bool) -> Any:
    import torch

    if isinstance(value, PerSample):
        return value.mapped(lambda item: _to_torch(item, turn))
    if isinstance(value, list):
        return [_to_torch(item, turn) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
        return value
    if value.dtype.name == "bfloat16":
        tensor = torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    else:
        tensor = torch.from_numpy(value)
    return tensor.movedim(-1, -3) if turn else tensor


def _to_numpy(value: Any, turn: bool, axes: int = 4) -> Any:
    """Arrays come back contiguous and writable, as later steps and the hand-over need them."""
    if isinstance(value, PerSample):
        return value.mapped(lambda item: _to_numpy(item, turn, axes=3))
    if isinstance(value, list):
        return [_to_numpy(item, turn) for item in value]
    if is_from(value, "torch"):
        import torch

        tensor = (value.movedim(-3, -1) if turn and value.ndim == axes else value).detach().cpu()
        if tensor.dtype == torch.bfloat16:
            value = tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
        else:
            value = tensor.numpy()
    return np.require(value, requirements=["C", "W"]) if isinstance(value, np.ndarray) else value


def _owned(value: Any, ours: list[Any]) -> Any:
    """A copy of what is not the batch's own memory, which the function may fill again."""
    if isinstance(value, PerSample):
        return value.mapped(lambda item: _owned(item, ours))
    if isinstance(value, list):
        return [_owned(item, ours) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    is_ours = any(isinstance(a, np.ndarray) and np.may_share_memory(value, a) for a in ours)
    return value if is_ours else value.copy()

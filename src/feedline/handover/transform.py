"""A pipeline in the place of a torchvision transform."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from feedline.handover.torch import TorchHandover


@dataclass(frozen=True)
class Transform:
    """Takes what a pipeline takes, and gives tensors, with the channels of images first."""

    pipeline: Callable[..., Any]

    def __call__(
        self, image: Any, *, kinds: Mapping[str, str] | None = None, **targets: Any
    ) -> Any:
        # As for torchvision's transforms, torch.manual_seed and a worker's seed decide the draws.
        seed = int(torch.randint(1 << 62, ()))
        made = self.pipeline(image, seed, kinds=kinds, **targets)
        if not isinstance(made, dict):
            return _tensors(made, True)
        images = {"image", *(name for name, kind in (kinds or {}).items() if kind == "image")}
        return {name: _tensors(value, name in images) for name, value in made.items()}


def _tensors(value: Any, is_image: bool) -> Any:
    if isinstance(value, list):
        return [_tensors(view, is_image) for view in value]
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OSU":
        return value
    return TorchHandover("NCHW", "cpu").array("", value.transpose(2, 0, 1) if is_image else value)

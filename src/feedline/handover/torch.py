"""Tensors that share the batch's memory."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedline.errors import ArgumentError
from feedline.handover.base import Handover, is_bfloat16


def torch_device(device: Any) -> Any:
    try:
        return torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"device={device!r} is no device of torch: {error}") from error


class TorchHandover(Handover):
    def __init__(self, layout: str, device: Any) -> None:
        super().__init__(layout)
        self._device = device

    def array(self, name: str, array: NDArray[Any]) -> Any:
        # Only a user's function can give an array that torch cannot wrap.
        if not (array.flags.c_contiguous and array.flags.writeable):
            array = array.copy()
        if is_bfloat16(array):
            tensor = torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        tensor = self.place(name, tensor)
        if self.layout == "channels_last" and self.is_image(name):
            return tensor.movedim(-1, -3)
        return tensor

    def place(self, name: str, tensor: Any) -> Any:
        return tensor.to(self._device)

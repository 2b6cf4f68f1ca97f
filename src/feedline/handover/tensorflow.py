"""TensorFlow's eager tensors."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from feedline.engine.batches.buffers import ALIGNMENT
from feedline.errors import ArgumentError
from feedline.handover.base import Handover, is_bfloat16


class TensorFlowHandover(Handover):
    def __init__(self, layout: str, device: Any) -> None:
        super().__init__(layout)
        self._device = None if device is None else _device_name(device)

    def array(self, name: str, array: NDArray[Any]) -> Any:
        with tf.device("CPU:0"):
            tensor = _tensor(array)
        if self._device is None:
            return tensor
        with tf.device(self._device):
            return tf.identity(tensor)

    def items(self, items: Any) -> Any:
        if len(items) and all(isinstance(item, str | bytes) for item in items):
            return tf.constant(list(items))
        return items


def _tensor(array: NDArray[Any]) -> Any:
    # TensorFlow's kernels abort the process on memory that is not aligned.
    if array.ctypes.data % ALIGNMENT or not (array.flags.carray and array.size):
        return tf.constant(array)
    if is_bfloat16(array):
        return tf.bitcast(_tensor(array.view(np.uint16)), tf.bfloat16)
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


def _device_name(device: Any) -> str:
    """Checked here, since TensorFlow falls back to the CPU in silence."""
    names = [found.name for found in tf.config.list_logical_devices()]
    wanted = str(getattr(device, "name", device)).upper().replace("CUDA", "GPU").lstrip("/")
    for name in names:
        if name.upper().endswith((wanted, f":{wanted}:0")):
            return str(name)
    raise ArgumentError(f"device={device!r} is none of TensorFlow's devices, {names}")

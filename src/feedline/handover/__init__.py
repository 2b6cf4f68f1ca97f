"""Turns NumPy batches into those of an array library. A library is imported only when asked for."""

from typing import Any

from feedline.errors import ArgumentError, MissingExtraError
from feedline.handover.base import Handover, NumPyHandover
from feedline.util.arguments import one_of


def handover_for(framework: str, device: Any, layout: str | None) -> Handover:
    one_of("framework", framework, ("numpy", "torch", "jax", "tensorflow"))
    if layout is None:
        layout = "NCHW" if framework == "torch" else "NHWC"
    one_of("layout", layout, ("NHWC", "NCHW", "channels_last"))
    if layout == "channels_last" and framework != "torch":
        raise ArgumentError(
            'layout="channels_last" is a memory format of framework="torch". Use layout="NHWC".'
        )
    try:
        return _make(framework, device, layout)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'framework="{framework}" needs {error.name}: pip install "feedline[{framework}]"'
        ) from error


def _make(framework: str, device: Any, layout: str) -> Handover:
    if framework == "torch":
        from feedline.handover.cuda import CudaHandover, Gpu
        from feedline.handover.torch import TorchHandover, torch_device

        place = torch_device(device)
        if place.type == "cuda":
            return CudaHandover(layout, Gpu(place))
        return TorchHandover(layout, place)
    if framework == "jax":
        from feedline.handover.jax import JaxHandover

        return JaxHandover(layout, device)
    if framework == "tensorflow":
        from feedline.handover.tensorflow import TensorFlowHandover

        return TensorFlowHandover(layout, device)
    if device is not None and str(device) != "cpu":
        raise ArgumentError(
            f"NumPy arrays cannot be put on device={device!r}. "
            'Add framework="torch", "jax" or "tensorflow".'
        )
    return NumPyHandover(layout)

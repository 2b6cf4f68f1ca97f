from dataclasses import dataclass
from typing import Any

from feedline.errors import ArgumentError
from feedline.ops.filters import Blur, gaussian_taps
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.options import BORDERS
from feedline.steps.step import Params, Step
from feedline.util.arguments import interval, one_of, several, whole
from feedline.util.rng import Draws

_LARGEST_KERNEL = 4095


@dataclass(frozen=True)
class GaussianBlur(Step):
    """Blur with a standard deviation drawn from the range `sigma`.

    `kernel_size` is one odd number or, as in torchvision, (width, height). `padding_mode` says what
    lies beyond the edges; "constant" is zeros, as in a TensorFlow convolution.
    """

    kernel_size: Any
    sigma: Any = (0.1, 2.0)
    padding_mode: str = "reflect"

    def __post_init__(self) -> None:
        sides = [whole("kernel_size", n, 1, _LARGEST_KERNEL) for n in several(self.kernel_size)]
        if len(sides) not in (1, 2) or not all(side % 2 for side in sides):
            raise ArgumentError(
                f"kernel_size must be one or two odd numbers, not {self.kernel_size!r}"
            )
        sigma = several(self.sigma)
        self.settle(
            kernel_size=(sides[0], sides[-1]),
            sigma=interval("sigma", sigma * 2 if len(sigma) == 1 else sigma, 1e-9),
            padding_mode=one_of("padding_mode", self.padding_mode, BORDERS),
        )

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"sigma": rng.uniform(*self.sigma)}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        taps = {side: gaussian_taps(params["sigma"], side // 2) for side in set(self.kernel_size)}
        width, height = self.kernel_size
        return [Blur(taps[height], taps[width], self.padding_mode)]

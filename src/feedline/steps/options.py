"""Arguments that several steps take, in the forms that torchvision accepts."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from feedline.errors import ArgumentError
from feedline.spec import Spec
from feedline.steps.step import Check, Refusal, require_channels
from feedline.util.arguments import interval, numbers, one_of, several, whole

MAX_SIDE = 1 << 16
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic", 1: "lanczos", 4: "box"}
#: As in Pillow, warps have fewer filters than resizes.
WARP_FILTERS = ("nearest", "bilinear", "bicubic")


def side(name: str, value: Any) -> int:
    return whole(name, value, 1, MAX_SIDE)


def height_and_width(name: str, value: Any) -> tuple[int, int]:
    sides = [side(name, item) for item in several(value)]
    if len(sides) not in (1, 2):
        raise ArgumentError(f"{name} must be one number or (height, width), not {value!r}")
    return sides[0], sides[-1]


def filter_name(name: str, value: Any, choices: Iterable[str] = ()) -> str:
    """From a name, torchvision's InterpolationMode or Pillow's constant."""
    value = getattr(value, "value", value)
    given = _PILLOW_FILTERS.get(value, value) if isinstance(value, int) else str(value).lower()
    given = "nearest" if given == "nearest-exact" else given
    return one_of(name, given, choices or _PILLOW_FILTERS.values())


def margins(name: str, value: Any, low: int = 0) -> tuple[int, int, int, int]:
    """(left, top, right, bottom) from one, two or four numbers."""
    sides = [whole(name, item, low, MAX_SIDE) for item in several(value)]
    if len(sides) not in (1, 2, 4):
        raise ArgumentError(f"{name} must be 1, 2 or 4 numbers, not {value!r}")
    left, top, right, bottom = (sides * 4)[:4]
    return left, top, right, bottom


class Fill(NamedTuple):
    """What goes where a step uncovers new pixels."""

    image: tuple[float, ...] = (0.0,)
    mask: int = 0

    @classmethod
    def of(cls, value: Any) -> "Fill":
        """From a number, one for each channel, or a dict with "image", "mask" and "others"."""
        if isinstance(value, Fill):
            return value
        given = {"image": value}
        if isinstance(value, Mapping):
            given = {str(getattr(key, "__name__", key)).lower(): v for key, v in value.items()}
        for key in given:
            one_of("a key of fill", key, ("image", "mask", "others"))
        image, mask = (given.get(key, given.get("others")) for key in ("image", "mask"))
        return cls(
            numbers("fill", 0 if image is None else image),
            whole("a mask's fill", mask or 0, -(1 << 24), 1 << 24),
        )

    def check(self, spec: Spec, name: str = "fill") -> None:
        require_channels(spec, name, self.image)
        if spec.dtype == "uint8" and not all(0 <= value <= 255 for value in self.image):
            raise Refusal("floats", f"On uint8, {name} must be from 0 to 255.")


NO_FILL = Fill()

Side = Annotated[int, Check(side)]
Size = Annotated[Any, Check(height_and_width)]
Filter = Annotated[Any, Check(filter_name)]
WarpFilter = Annotated[Any, Check(filter_name, WARP_FILTERS)]
Filling = Annotated[Any, Check(lambda _, value: Fill.of(value))]
Border = Annotated[str, Check(one_of, ("constant", "edge", "reflect", "symmetric"))]
#: The range of an aspect ratio or of a factor.
Ratios = Annotated[Any, Check(interval, 1e-6, 1e6)]
Flag = Annotated[bool, Check(lambda _, value: bool(value))]

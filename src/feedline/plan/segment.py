"""A plan is a tree of segments: runs of native steps, cut apart by Python steps."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from feedline.codecs import Conversion
from feedline.ops.op import Op
from feedline.plan.chain import Chain, Link
from feedline.plan.scale import ScaleUse
from feedline.spec import Spec


class Mode(enum.IntFlag):
    """How an op runs."""

    WHOLE = 0
    WINDOWED = 1
    FUSED = 2


@dataclass(frozen=True)
class Planned:
    """An op with made-up parameters: rules read its traits only."""

    op: Op
    label: str
    mode: Mode = Mode.WHOLE


@dataclass(frozen=True)
class Setting:
    """What a rule may know besides the ops."""

    #: The ops are fed by the decoder, with no op before them that needs the whole image.
    decodes: bool
    #: The dtype that the ops end in, or None where they fork into views.
    dtype: str | None
    #: The Python step that takes their result, if any.
    python_step: str | None


Ops = tuple[Planned, ...]
#: A rule gives the new ops, and says what it did or why it did not.
Rule = Callable[[Ops, Setting], tuple[Ops, str | None]]


class PythonStep(NamedTuple):
    link: Link
    #: The steps after it, and what they would make of floats that it returns.
    rest: Chain
    scale_use: ScaleUse


@dataclass(frozen=True)
class Segment:
    chain: Chain
    #: What it starts from, and how images that are not that yet are converted.
    start: Spec
    conversion: Conversion
    #: Whether what it hands to Python as "uint8" is float32, as the data has more than 8 bits.
    widens: bool
    #: Each native step with the spec that it takes.
    stages: tuple[tuple[Link, Spec], ...]
    spec: Spec
    modes: tuple[int, ...]
    notes: tuple[str, ...]
    #: It ends by forking, or in a Python step and what follows that, or else as this view.
    views: tuple["Segment", ...]
    call: "PythonStep | None"
    view: int

    @property
    def is_native_to_a_known_shape(self) -> bool:
        if self.call or not self.views:
            return not self.call and None not in self.spec.shape
        return all(view.is_native_to_a_known_shape for view in self.views)

"""What a step is."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import Annotated, Any, cast

from feedline.errors import SpecError
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec
from feedline.steps.declared import Declared
from feedline.util.arguments import probability
from feedline.util.rng import Draws

Params = dict[str, Any]


class Check:
    """Checks the argument that it annotates, as in `bits: Annotated[int, Check(whole, 0, 8)]`.

    `function` gets the argument's name, its value and `limits`, and returns its plain form. An
    argument whose default is None may be None.
    """

    def __init__(self, function: Callable[..., Any], *limits: Any) -> None:
        self.function, self.limits = function, limits


Probability = Annotated[float, Check(probability)]


class Step:
    """A frozen dataclass that checks its arguments, states its output, draws and lowers.

    The kinds and order of its ops may depend on the spec, but never on the draws or the sizes:
    a choice for each sample goes in an op's `when`.
    """

    #: What `Pipeline.from_steps` was told about this step.
    declared: Declared | None = None

    def __post_init__(self) -> None:
        for field in fields(cast(Any, self)):
            value = getattr(self, field.name)
            for check in getattr(field.type, "__metadata__", ()):
                if isinstance(check, Check) and not (value is None and field.default is None):
                    self.settle(**{field.name: check.function(field.name, value, *check.limits)})

    @property
    def random(self) -> bool:
        return type(self).draw is not Step.draw

    @property
    def needs_uint8(self) -> bool:
        """Whether the user has asked for uint8 here, so that more bits are of no use."""
        return False

    def output(self, spec: Spec) -> Spec:
        """The spec after this step. Raises a Refusal for an input that it cannot take."""
        return spec

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        """The random parameters of every sample of a slice."""
        return {}

    def lower(self, params: Params, sizes: Sizes, spec: Spec) -> list[Op]:
        raise NotImplementedError

    def ops(self, rng: Draws, sizes: Sizes, spec: Spec) -> list[Op]:
        return self.lower(self.draw(rng, sizes), sizes, spec)

    def settle(self, **values: Any) -> None:
        """For `__post_init__`: keep the checked form of arguments."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __str__(self) -> str:
        """The call that makes this step, without the arguments that are at their defaults."""
        shown = [
            _text(value) if field.default is MISSING else f"{field.name}={_text(value)}"
            for field in fields(cast(Any, self))
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True)
class Sometimes(Step):
    """A step that applies to each sample with probability `p`."""

    p: Probability = 0.5

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"apply": rng.uniform() < self.p}


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, Step):
        return str(value)
    if isinstance(value, float):
        return f"{value:g}"
    return getattr(value, "__name__", type(value).__name__) if callable(value) else repr(value)


class Refusal(SpecError):
    """A step cannot take its input. The planner adds which steps are concerned."""

    def __init__(self, takes: str, remedy: str = "") -> None:
        super().__init__(takes, remedy)
        self.takes, self.remedy = takes, remedy


def with_size(spec: Spec, height: int | None, width: int | None) -> Spec:
    return Spec([height, width, spec.shape[2]], spec.dtype, spec.range, centred=spec.centred)


def require_channels(spec: Spec, name: str, values: tuple[float, ...]) -> None:
    """For an argument with one value, or one for each channel."""
    if len(values) > 1 and spec.shape[2] not in (None, len(values)):
        raise Refusal(f"{len(values)} channels", f"Give {name} one value, or one for each channel.")

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from feedline.errors import ArgumentError
from feedline.steps.step import Step
from feedline.util.arguments import one_of, whole

MAX_VIEWS = 1024


@dataclass(frozen=True, init=False)
class Views(Step):
    """Several independently drawn views from one read and one decode.

    `Views(n, *steps)` repeats the same steps; `Views([pipeline, ...])` gives each view its own.
    Steps after it apply to every view. `batch["image"]` is a list of batches, or one array with
    `stack="channels"`.
    """

    views: tuple[tuple[Step, ...], ...]
    stack: str | None = None

    def __init__(self, views: int | Iterable[Any], *steps: Any, stack: str | None = None) -> None:
        if not isinstance(views, Iterable):
            chains = (flatten(steps),) * whole("the number of views", views, 1, MAX_VIEWS)
        elif steps or not (chains := tuple(flatten([view]) for view in views)):
            raise ArgumentError("write Views(n, step, ...) or Views([pipeline, ...])")
        self.settle(views=chains, stack=one_of("stack", stack, (None, "channels")))

    @property
    def random(self) -> bool:
        return any(step.random for view in self.views for step in view)


def flatten(items: Iterable[Any]) -> tuple[Step, ...]:
    """The steps of a mix of steps, pipelines and lists."""
    steps: list[Step] = []
    for item in items:
        if isinstance(item, Step):
            steps.append(item)
        elif isinstance(item, list | tuple) or hasattr(item, "steps"):
            steps += flatten(getattr(item, "steps", item))
        elif isinstance(item, type) and issubclass(item, Step):
            raise ArgumentError(f"{item.__name__} is a class; write {item.__name__}(...)")
        else:
            hint = " Wrap a function or another library's transform in Map." * callable(item)
            raise ArgumentError(f"{item!r} is not a step.{hint}")
    return tuple(steps)

"""Gives each step its name and its random key, and forks at Views. No spec is needed yet."""

from dataclasses import dataclass

from feedline.errors import ArgumentError
from feedline.rng import Key
from feedline.steps.step import Step
from feedline.steps.views import Views


@dataclass(frozen=True)
class Link:
    step: Step
    label: str
    #: Counts random steps only, so adding or removing any other changes no draw.
    key: Key


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps in a row, which end in the batch as view number `view`, or fork into `views`."""

    links: tuple[Link, ...]
    views: tuple["Chain", ...] = ()
    view: int = 0
    stack: str | None = None

    def every_step(self) -> list[Step]:
        own = [link.step for link in self.links]
        return own + [step for view in self.views for step in view.every_step()]


def arrange(steps: tuple[Step, ...]) -> Chain:
    links = _links(steps, "", ())
    forks = [(place, link.step) for place, link in enumerate(links) if isinstance(link.step, Views)]
    if not forks:
        return Chain(links)
    place, views = forks[0]
    if len(forks) > 1 or any(isinstance(step, Views) for view in views.views for step in view):
        raise ArgumentError("a pipeline takes one Views step. List every view in it.")
    chains = []
    for view, own in enumerate(views.views):
        inside = _links(own, f"{place + 1}.", ("view", view))
        after = (Link(link.step, link.label, (*link.key, view)) for link in links[place + 1 :])
        chains.append(Chain((*inside, *after), view=view))
    return Chain(links[:place], tuple(chains), stack=views.stack)


def _links(steps: tuple[Step, ...], prefix: str, key: Key) -> tuple[Link, ...]:
    links, random_before = [], 0
    for number, step in enumerate(steps, 1):
        links.append(Link(step, f"step {prefix}{number} {step}", (*key, random_before)))
        random_before += step.random
    return tuple(links)

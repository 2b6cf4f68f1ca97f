"""Gives each step its name and its random key, and forks at Views. No spec is needed yet."""

import functools
from dataclasses import dataclass, replace

from feedline.errors import ArgumentError, SpecError
from feedline.steps.batch.collate import AsLists, Collate
from feedline.steps.batch.map_batch import MapBatch
from feedline.steps.batch.mix import mixes
from feedline.steps.batch.patches import PackPatches, PadPatches
from feedline.steps.batch.step import BatchStep
from feedline.steps.boxes import ConvertBoundingBoxFormat, OutputStep
from feedline.steps.choice import for_batches
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.python import Map
from feedline.steps.step import Refusal, Step
from feedline.steps.views import Views
from feedline.util.rng import Key


@dataclass(frozen=True)
class Link:
    step: Step
    number: str
    #: Counts random steps only, so adding or removing any other changes no draw.
    key: Key
    #: If `step` follows a bucket's size: the step and the chain's final size, as they were written.
    as_written: tuple[Step, tuple[int, int]] | None = None

    @property
    def label(self) -> str:
        return self.step.declared.label if self.step.declared else f"step {self.number} {self.step}"

    def refused(self, refusal: Refusal, given: str = "") -> SpecError:
        return SpecError(f"{self.label} takes {refusal.takes}{given}. {refusal.remedy}".strip())


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps in a row, which end in the batch as view number `view`, or fork into `views`."""

    links: tuple[Link, ...]
    views: tuple["Chain", ...] = ()
    view: int = 0
    stack: str | None = None
    #: The steps over the whole batch, which follow every view.
    batch_links: tuple[Link, ...] = ()

    @functools.cached_property
    def collate(self) -> Collate | None:
        """The step that lets a batch's images differ in size, if it is the first to get them."""
        steps = (link.step for link in self.batch_links)
        first = next(
            (own for own in steps if isinstance(own, BatchStep) and own.reads_images), None
        )
        return first if isinstance(first, Collate) else None

    @functools.cached_property
    def mosaic(self) -> Link | None:
        return next((link for link in self.links if isinstance(link.step, Mosaic)), None)

    def paths(self) -> list[tuple[Link, ...]]:
        """For each view, the steps that an image takes on its way there."""
        return [self.links + view.links for view in self.views] or [self.links]

    def every_step(self) -> list[Step]:
        own = [link.step for link in self.links + self.batch_links]
        return own + [step for view in self.views for step in view.every_step()]


def arrange(steps: tuple[Step, ...]) -> Chain:
    links = _links(steps, "", ())
    for place, link in enumerate(links):
        for later in links[place + 1 :] if isinstance(link.step, BatchStep) else ():
            _check_order(link, later)
    whole = tuple(link for link in links if isinstance(link.step, BatchStep))
    each = tuple(link for link in links if not isinstance(link.step, BatchStep))
    chain = replace(_forked(each), batch_links=whole)
    listing = next((link for link in whole if isinstance(link.step, AsLists)), None)
    if listing and not any(isinstance(s, ConvertBoundingBoxFormat) for s in chain.every_step()):
        in_pixels = replace(listing, step=ConvertBoundingBoxFormat("xyxy"))
        chain = replace(_forked((*each, in_pixels)), batch_links=whole)
    if sum(isinstance(step, Mosaic) for step in chain.every_step()) > bool(chain.mosaic):
        raise ArgumentError("a pipeline takes one Mosaic, which must come before any Views")
    for link in whole if chain.views else ():
        if isinstance(link.step, PackPatches | PadPatches) or (
            chain.stack and isinstance(link.step, Collate)
        ):
            stack = '(stack="channels")' * bool(chain.stack)
            raise ArgumentError(f"{link.label} cannot follow Views{stack}")
    return chain


def _check_order(link: Link, later: Link) -> None:
    """`link` takes a whole batch."""
    assert isinstance(link.step, BatchStep)
    if isinstance(later.step, OutputStep) and not isinstance(link.step, MapBatch):
        return
    if isinstance(link.step, Collate) and (isinstance(later.step, Collate) or mixes([later.step])):
        raise ArgumentError(
            f"{later.label} takes images of one size, so it cannot follow {link.label}. Put it "
            "before that, after a step that gives the images one size."
        )
    reads_fields = isinstance(later.step, Map) and later.step.input == "sample"
    if isinstance(later.step, BatchStep) or not (link.step.reads_images or reads_fields):
        return
    raise ArgumentError(
        f"{link.label} takes a whole batch, so it must come after {later.label}, which takes one "
        "image at a time. Move it to the end."
    )


def _forked(links: tuple[Link, ...]) -> Chain:
    forks = [(place, link.step) for place, link in enumerate(links) if isinstance(link.step, Views)]
    if not forks:
        return Chain(links)
    place, views = forks[0]
    if len(forks) > 1 or any(isinstance(step, Views) for view in views.views for step in view):
        raise ArgumentError("a pipeline takes one Views step. List every view in it.")
    inner = [for_batches(step) for view in views.views for step in view]
    if whole := [step for step in inner if isinstance(step, BatchStep)]:
        raise ArgumentError(f"{whole[0]} takes a whole batch, so it must come after Views")
    chains = []
    for view, own in enumerate(views.views):
        inside = _links(own, f"{links[place].number}.", ("view", view))
        after = (replace(link, key=(*link.key, view)) for link in links[place + 1 :])
        chains.append(Chain((*inside, *after), view=view))
    return Chain(links[:place], tuple(chains), stack=views.stack)


def _links(steps: tuple[Step, ...], prefix: str, key: Key) -> tuple[Link, ...]:
    links, random_before = [], 0
    for number, step in enumerate(map(for_batches, steps), 1):
        links.append(Link(step, f"{prefix}{number}", (*key, random_before)))
        random_before += step.random
    return tuple(links)

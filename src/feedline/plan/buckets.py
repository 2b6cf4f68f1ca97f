"""Makes the resize and crop steps of a chain follow the size of a batch's bucket."""

from dataclasses import replace

from feedline.errors import SpecError
from feedline.plan.chain import Chain, Link
from feedline.plan.check import check
from feedline.spec import Spec
from feedline.steps.geometry.crop import CenterCrop, RandomCrop
from feedline.steps.geometry.fit import Letterbox, ResizeToFit
from feedline.steps.geometry.random_window import RandomResizedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.step import Step

Size = tuple[int, int]

_CROPS = CenterCrop | RandomCrop
_RESIZES = Letterbox | RandomResizedCrop | Resize | ResizeToFit
_REMEDY = (
    "Resize and then crop, as in Resize(1024), RandomCrop(1024), or use RandomResizedCrop. To only "
    "group images by their shape, give AspectBuckets no size."
)


def following_buckets(chain: Chain, spec: Spec, sizes: tuple[Size, ...]) -> Chain:
    """Marks the steps that `at_size` changes, and refuses a chain that would not end at `sizes`."""
    (usual, *others) = {_final_size(path) for path in chain.paths()}
    if others:
        raise _refusal("its views have different sizes")

    def marked(link: Link) -> Link:
        return replace(link, as_written=(link.step, usual)) if _follows(link.step) else link

    views = tuple(replace(view, links=tuple(map(marked, view.links))) for view in chain.views)
    chain = replace(chain, links=tuple(map(marked, chain.links)), views=views)
    for size in sizes[0], sizes[-1]:
        for end in check(at_size(chain, size), spec):
            if end and end.shape[:2] != size:
                raise _refusal(f"it ends as {end} for the bucket of {size[0]}x{size[1]}")
    return chain


def at_size(chain: Chain, size: Size) -> Chain:
    links = tuple(
        replace(link, step=_scaled(*link.as_written, size)) if link.as_written else link
        for link in chain.links
    )
    return replace(chain, links=links, views=tuple(at_size(view, size) for view in chain.views))


def _follows(step: Step) -> bool:
    if isinstance(step, Resize) and not isinstance(step.size, tuple):
        return step.max_size is None and step.convention == "torchvision"
    return isinstance(step, _CROPS | _RESIZES)


def _final_size(path: tuple[Link, ...]) -> Size:
    """What the steps give as they are written."""
    links = [link for link in path if _follows(link.step)]
    if not links:
        raise _refusal("no step resizes or crops the images to a size")
    if not any(isinstance(link.step, _RESIZES) for link in links):
        raise _refusal(f"no step resizes the images to cover the window of {links[0].label}")
    size = getattr(links[-1].step, "size")  # noqa: B009
    if isinstance(links[-1].step, ResizeToFit) or not isinstance(size, tuple):
        raise _refusal(f"{links[-1].label} keeps each image's own shape, and no crop follows it")
    return size


def _scaled(step: Step, usual: Size, bucket: Size) -> Step:
    """Each side changes by the factor that takes the chain's `usual` result to the bucket."""
    assert isinstance(step, _CROPS | _RESIZES)
    if isinstance(step, Resize) and not isinstance(step.size, tuple):
        covered = tuple(max(round(side * step.size / min(usual)), 1) for side in bucket)
        return ResizeToFit(covered, True, step.interpolation, step.antialias is None)
    size = tuple(max(round(step.size[n] * bucket[n] / usual[n]), 1) for n in range(2))
    if isinstance(step, RandomResizedCrop):
        wider = (bucket[1] / bucket[0]) / (usual[1] / usual[0])
        return replace(step, size=size, ratio=tuple(end * wider for end in step.ratio))
    return replace(step, size=size)


def _refusal(cause: str) -> SpecError:
    return SpecError(f"the pipeline cannot give each batch its bucket's size: {cause}. {_REMEDY}")

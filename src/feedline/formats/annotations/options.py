"""The arguments of `open` that all formats with objects take."""

from collections.abc import Collection, Mapping
from typing import Any

from feedline.errors import ArgumentError
from feedline.util.arguments import one_of, several
from feedline.util.wording import some

#: The values of `format=` that this package reads.
FORMATS = ("coco", "yolo", "voc", "boxes", "objects")
SHARED_OPTIONS = frozenset({"targets", "crowd", "image", "missing"})
#: In `Proposal.explains`: what a table of labels, or of files, leaves unexplained.
OBJECTS = "the objects"
#: As `targets=`, it asks for every target that the data has.
ALL = "all"
_TARGETS = ("boxes", "masks", "keypoints")


def requested_targets(options: Mapping[str, Any]) -> tuple[str, ...]:
    """Those besides the boxes, which every object has. They may be `ALL`."""
    given = several(options.get("targets", ()))
    names = {one_of("each of targets", name, (*_TARGETS, ALL)) for name in given}
    return tuple(name for name in (*_TARGETS[1:], ALL) if name in names)


def chosen_targets(where: str, options: Mapping[str, Any], found: Collection[str]) -> set[str]:
    """Of the targets that were `found` besides the boxes, those that the user asks for."""
    wanted = requested_targets(options)
    if ALL in wanted:
        return set(found)
    if lacking := [name for name in wanted if name not in found]:
        raise ArgumentError(
            f"{where} has no {lacking[0]} for its objects. "
            f"Its targets are {some(['boxes', *sorted(found)])}."
        )
    return set(wanted)


def check_options(options: Mapping[str, Any]) -> None:
    requested_targets(options)
    one_of("crowd", options.get("crowd", False), (True, False))
    one_of("missing", options.get("missing", "raise"), ("raise", "skip"))
    if not isinstance(options.get("image", ""), str):
        raise ArgumentError(f"image= takes a folder or a column as text, not {options['image']!r}")

"""Turns images upright as their EXIF tags say, and keeps masks and boxes on their objects."""

import numpy as np

from feedline.imaging.raster import FLIPPED, MIRRORED, TRANSPOSED, as_stored, upright
from feedline.ops.geometry import Flip, Mirror, Transpose
from feedline.ops.op import Op, Sizes
from feedline.rng import Ints
from feedline.run.images import Images
from feedline.run.targets import Targets

_TURNS = ((Transpose, TRANSPOSED), (Flip, FLIPPED), (Mirror, MIRRORED))


def turns(orientation: Ints) -> list[Op]:
    """None for the usual slice, in which every image is stored upright."""
    if orientation.max() == 1:
        return []
    return [turn(when=np.isin(orientation, tags)) for turn, tags in _TURNS]


def on_stored_pixels(targets: Targets, images: Images, exif: bool | str) -> Targets:
    """Moves targets that were drawn on the upright image to where the stored pixels lie.

    The turns then take images and targets upright together.
    """
    tags, by_size = images.orientation, exif == "auto"
    if tags.max() == 1 and not targets.mask_orientations:
        return targets._replace(box_frames=None)
    drawn_upright = np.full(len(tags), exif == "image")
    drawn_upright[images.always_upright] = True

    masks = None if targets.masks is None else dict(targets.masks)
    for row, mask in (targets.masks or {}).items():
        assert masks is not None
        size, own_tag = (images.height[row], images.width[row]), targets.mask_orientations.get(row)
        by_own_tag = as_stored(upright(mask, own_tag or 1), tags[row])
        if by_size and own_tag and by_own_tag.shape[:2] == size:
            masks[row] = by_own_tag
        elif by_size and mask.shape[:2] == size != upright(mask, tags[row]).shape[:2]:
            drawn_upright[row] = False
        elif drawn_upright[row] or (by_size and mask.shape[:2] != size):
            masks[row], drawn_upright[row] = as_stored(mask, tags[row]), True

    if by_size and targets.box_frames is not None:
        # By the longer side, as an image may have been shrunk since its size was stated.
        height, width = targets.box_frames.T
        alike = (height - width) * (images.height - images.width)
        drawn_upright = np.where((alike != 0) & np.isin(tags, TRANSPOSED), alike < 0, drawn_upright)
    sizes = Sizes.of(images.height, images.width)
    sizes = sizes._replace(boxes=targets.boxes and targets.boxes.corners)
    for turn in reversed(turns(np.where(drawn_upright, tags, 1))):  # Each undoes itself.
        sizes = turn.after(sizes)
    return Targets(masks, targets.boxes, targets.own_fields).with_corners(sizes.boxes)


def misfit(mask_size: tuple[int, ...], images: Images, row: int) -> str:
    size = (images.height[row], images.width[row])
    cause = "its mask is {}x{}, but its image is stored as {}x{}".format(*mask_size, *size)
    if images.stated_orientation[row] in TRANSPOSED and sorted(mask_size) == sorted(size):
        cause += ' with an EXIF turn. Decode(exif="auto") takes masks of either size'
    return cause

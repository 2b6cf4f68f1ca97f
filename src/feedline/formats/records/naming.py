"""The names that record formats usually give to the parts of a sample, and the user's own."""

from collections.abc import Collection, Sequence

from feedline.errors import ArgumentError
from feedline.formats.discovery.request import Request

LABELS = ("image/class/label", "label", "image/label", "labels", "fine_label", "class", "target")
MASKS = (
    "image/segmentation/class/encoded",
    "label/segmentation/encoded",
    "mask",
    "mask_raw",
    "segmentation_mask",
    "segmentation_label",
    "segmentation",
    "annotation",
)
NAMES = (
    "image/filename",
    "image/name",
    "file_name",
    "filename",
    "image_name",
    "image/source_id",
    "image_id",
    "id",
)


def key_argument(request: Request, argument: str) -> str | None:
    """The key given as image=, label= or mask=: None to look for one, and "" for none at all."""
    value = request.options.get(argument, True)
    if value is True:
        return None
    if value is False and argument != "image":
        return ""
    if isinstance(value, str) and value:
        return value
    raise ArgumentError(f"{argument}= takes one key here, not {value!r}. extra= adds more.")


def check_extras(extras: Sequence[str], fields: Collection[str]) -> Sequence[str]:
    for name in extras:
        if name in ("image", "index", "valid", *fields):
            raise ArgumentError(f"extra={name!r} would replace the batch's own {name!r}")
    return extras

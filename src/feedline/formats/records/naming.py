"""The names that record formats usually give to the parts of a sample, and the user's own."""

from collections.abc import Collection, Iterable, Mapping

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


class Layout:
    """What the parts of a dataset's samples are called, and which of them the user means."""

    def __init__(self, request: Request, noun: str, types: Mapping[str, object]) -> None:
        """`noun` is the format's word for a part. `types` describes each one in messages."""
        self.request, self.where, self._noun, self.names = request, request.where, noun, list(types)
        listed = (f"{name!r} ({type})" if type else repr(name) for name, type in types.items())
        self.listing = f"The {noun}s are {', '.join(list(listed)[:200])}."

    def has(self, name: str) -> bool:
        return name in self.names

    def named(self, argument: str, name: str) -> str:
        """A part that the user named, which must be there."""
        if not self.has(name):
            raise ArgumentError(
                f"{argument}={name!r} is not a {self._noun} of {self.where}. {self.listing}"
            )
        return name

    def choose(self, argument: str, usual: Iterable[str]) -> str | None:
        """What image=, label= or mask= names, or else the first usual name that is there."""
        value = self.request.options.get(argument, True)
        if value is True:
            return next(filter(self.has, usual), None)
        if value is False and argument != "image":
            return None
        if isinstance(value, str) and value:
            return self.named(argument, value)
        raise ArgumentError(f"{argument}= takes one key here, not {value!r}. extra= adds more.")

    def extras(self, fields: Collection[str]) -> dict[str, str]:
        """The part behind each name in extra=, given the fields that the sample has already."""
        extras = self.request.options.get("extra", ())
        for name in extras:
            if name in ("image", "index", "valid", *fields):
                raise ArgumentError(f"extra={name!r} would replace the batch's own {name!r}")
        return {name: self.named("extra", name) for name in extras}

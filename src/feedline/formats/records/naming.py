"""The names that record formats usually give to the parts of a sample, and the user's own."""

import contextlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from feedline.errors import ArgumentError, FormatError
from feedline.formats.discovery.request import Request
from feedline.util.wording import some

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
CAPTIONS = ("text", "caption", "captions", "txt", "image/caption", "captions/text", "prompt")
#: How many samples are looked at to tell what a part without a usual name holds.
EXAMINED = 64

_LIKE_A_LABEL = re.compile(
    r"(?P<stem>(.*[/_. -])?(labels?|cls|class(es)?|category|categories|target))"
    r"([/_]?(ids?|idx|index|num|(?P<words>names?|text)))?",
    re.IGNORECASE,
)
_ABOUT_THE_FILE = re.compile(
    r"(^|[/_. -])(height|width|depth|channels|shape|size|format|mode|colorspace|ext|dtype|split"
    r"|fold|shard|licen[cs]e|source|status|path|url|key|id|index|frame)($|[/_. -])",
    re.IGNORECASE,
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
        """What an argument such as label= names, or else the first usual name that is there."""
        value = self.request.options.get(argument, True)
        if value is True:
            return next(filter(self.has, usual), None)
        if value is False and argument != "image":
            return None
        if isinstance(value, str) and value:
            return self.named(argument, value)
        raise ArgumentError(f"{argument}= takes one key here, not {value!r}. extra= adds more.")

    def examples(self, name: str) -> Sequence[Any]:
        """A part's value in up to `EXAMINED` samples."""
        raise NotImplementedError

    def choose_caption(self, usual: Iterable[str], label: str | None) -> str | None:
        """What `extra` names stays just that, unless `text` names it too."""
        extras = self.request.options.get("extra", ())
        if "text" in extras and self.has("text"):
            return None
        found = self.choose("text", (name for name in usual if name != label))
        taken = []
        for name in set(extras) - {"text"}:
            with contextlib.suppress(ArgumentError):  # It may be a key of the objects.
                taken.append(self.named("extra", name))
        return None if found in taken and "text" not in self.request.options else found

    def search_label(self, spare: Iterable[str]) -> str | None:
        """For samples that have no target under a usual name, though one of `spare` may be it."""
        options = self.request.options
        if "label" in options or "extra" in options:
            return None
        spare = list(spare)
        alike = [found for name in spare if (found := _LIKE_A_LABEL.fullmatch(name))]
        if len({found["stem"] for found in alike}) == 1:  # Of "class_id" and "class_name", the id.
            return min(alike, key=lambda found: bool(found["words"]))[0]
        doubtful = [found[0] for found in alike]
        if not doubtful and "image" not in options:
            others = (name for name in spare if not _ABOUT_THE_FILE.search(name))
            doubtful = [name for name in others if _may_be_classes(self.examples(name))]
        if doubtful:
            raise self.label_in_doubt(doubtful)
        return None

    def label_in_doubt(self, names: list[str]) -> FormatError:
        return FormatError(
            f"{self.where}: {some(names)} may hold the labels. Choose with label={names[0]!r}, or "
            "pass label=False to do without."
        )

    def extras(self, fields: Collection[str], served: Collection[str] = ()) -> dict[str, str]:
        """The part behind each name in extra=, given the fields that the sample has already.

        The caller has seen to those in `served`.
        """
        extras = [name for name in self.request.options.get("extra", ()) if name not in served]
        if "text" in fields and not self.has("text"):  # kinds= names the caption.
            extras = [name for name in extras if name != "text"]
        for name in extras:
            if name in ("image", "index", "valid", *fields):
                raise ArgumentError(f"extra={name!r} would replace the batch's own {name!r}")
        return {name: self.named("extra", name) for name in extras}


def are_captions(texts: Any) -> bool:
    """Whether what is called a label is in fact a sentence of its own for nearly every sample."""
    if 10 * len(set(texts)) < 9 * len(texts):
        return False
    # ImageNet's class names are lists of short synonyms, so only words up to a comma count.
    return 2 * sum(len(text.partition(",")[0].split()) > 3 for text in texts) > len(texts)


def _may_be_classes(values: Sequence[Any]) -> bool:
    are_plain = all(isinstance(value, int | str) for value in values)
    return are_plain and 1 < len(set(values)) <= 3 * len(values) // 4

"""Class names: the `classes` argument, and turning names into labels."""

import io
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from feedline.errors import ArgumentError, FormatError
from feedline.io import fs
from feedline.io.urls.typed import place, shown
from feedline.util.wording import some

ClassesArgument = str | os.PathLike[str] | Iterable[str | int] | Mapping[str, int]

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,100}")
HEADING = re.compile(r"(class|label|category|name)(e?s|[ _]?names?)?|categories", re.IGNORECASE)
_PIECE = 1 << 20


def read_text(path: str) -> str:
    return "".join(text_pieces(path))


def text_pieces(
    path: str, encoding: str | None = None, other_way: str = "", errors: str = "strict"
) -> Iterator[str]:
    """Whole lines. `other_way` is a remedy for a wrong encoding, besides saving the file again."""
    try:
        with (
            fs.open_file(path, blocks_ahead=4) as file,
            io.TextIOWrapper(file, encoding or "utf-8-sig", errors) as text,
        ):
            while piece := text.read(_PIECE) + text.readline():
                if "\0" in piece:
                    raise UnicodeError
                yield piece
    except LookupError:
        raise ArgumentError(f"there is no text encoding {encoding!r}") from None
    except UnicodeError:
        raise FormatError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it with the UTF-8 encoding{other_way}."
        ) from None


def read_names(path: str) -> tuple[str, ...]:
    """The names in a text file that has one on each line."""
    return tuple(name for line in read_text(path).split("\n") if (name := line.strip()))


def class_names(classes: ClassesArgument) -> tuple[str, ...]:
    """The names in label order, from a list, a text file or a mapping of names to labels."""
    if isinstance(classes, str | os.PathLike):
        path = place(os.fspath(classes), None)
        if not fs.is_file(path):
            message = f"classes= takes a list or a text file, and {shown(path)} is no file"
            raise fs.missing(path, message)
        names = read_names(path)
        if names and HEADING.fullmatch(names[0]):
            raise FormatError(
                f"{path}: the first line, {names[0]!r}, may be a heading or the name of class 0. "
                "If it is a heading, delete it. If it is a class, pass the names as a list."
            )
    elif isinstance(classes, Mapping):
        if set(classes.values()) != set(range(len(classes))):
            raise ArgumentError("classes= as a mapping must give each label from 0 up to one name")
        names = tuple(str(name) for name in sorted(classes, key=classes.__getitem__))
    elif isinstance(classes, Iterable) and not isinstance(classes, set | frozenset):
        names = tuple(str(name) for name in classes)
    else:
        raise ArgumentError(f"classes= takes a list of names in label order, not {classes!r}")
    if not names:
        raise ArgumentError(f"classes={classes!r} holds no names")
    return names


def composed(name: str) -> str:
    """macOS stores an accent as a character of its own, and editors and other systems do not."""
    return unicodedata.normalize("NFC", name)


def labels_of(where: str, names: Sequence[str], classes: Sequence[str]) -> list[int]:
    """The label of each of some distinct names."""
    places: dict[str, list[int]] = {}
    for label, name in enumerate(classes):
        places.setdefault(composed(name), []).append(label)
    found = {name: places.get(composed(name), []) for name in names}
    if unknown := [name for name, labels in found.items() if not labels]:
        raise FormatError(
            f"{where} has classes that are not in the class list: {some(unknown)}. "
            f"The list has {some(classes)}. Give classes= every name, spelled as in the data."
        )
    if repeated := [name for name, labels in found.items() if len(labels) > 1]:
        raise FormatError(f"{where}: the class list names {some(repeated)} more than once")
    return [found[name][0] for name in names]


def old_order_advice(classes: Sequence[str] | None) -> str:
    """A sentence for errors about what 0.1.0 saved, if it numbered these classes otherwise."""
    if not classes or not tuple(classes) == in_label_order(classes) != tuple(sorted(classes)):
        return ""
    return (
        f" feedline 0.1.0 sorted numbered classes as text ({some(sorted(classes))}). To keep those "
        "labels, open the data with classes=sorted(data.classes)."
    )


def in_label_order(names: Iterable[str]) -> tuple[str, ...]:
    """Distinct names, sorted: as numbers where all are whole numbers, and otherwise as text."""
    ordered = sorted(set(names))
    if all(_WHOLE_NUMBER.fullmatch(name) for name in ordered):
        ordered.sort(key=int)
    return tuple(ordered)

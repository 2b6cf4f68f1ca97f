"""Pieces of messages about datasets."""

import inspect
import os
import re
import warnings
from collections.abc import Collection
from itertools import islice
from typing import Any

from feedline.errors import DataWarning, without_url_secrets


def some(values: Collection[Any], limit: int = 8) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = ", ".join(repr(value) for value in islice(values, limit))
    return f"{shown} and {len(values) - limit:,} more" if len(values) > limit else shown


def words_of(name: str) -> list[str]:
    """The words in a file's or column's name, in lower case: "trainImages_2" has two."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(line: str) -> str:
    """Names of files and classes may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def warn(message: str) -> None:
    """Warn at the line where the user called feedline."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(without_url_secrets(message), DataWarning, stacklevel=level)

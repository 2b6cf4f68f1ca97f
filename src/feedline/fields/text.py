"""Text, such as a caption. A batch has a list of `str`."""

from typing import Any

from feedline.fields.field import Field
from feedline.spec import ValueRange


class TextField(Field):
    kind = "text"
    is_regular = is_listed = True

    def convert(self, value: Any, layout: str | None = None, span: ValueRange | None = None) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")
        return str(value) if isinstance(value, str) else value

"""The arguments of `open`, as options of a command."""

import ast
from typing import Annotated, Any

import typer

from feedline.errors import ArgumentError

Format = Annotated[str | None, typer.Option(help="The format, where the content leaves doubt.")]
Classes = Annotated[str | None, typer.Option(help="A text file of class names in label order.")]
Image = Annotated[str | None, typer.Option(help="The key, column, template or folder of images.")]
Label = Annotated[list[str] | None, typer.Option(help="The label's key or column; may repeat.")]
Mask = Annotated[str | None, typer.Option(help="The key, column or folder of masks.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", help="Another argument of fl.open, such as missing=skip or label=False."),
]


def open_arguments(
    label: list[str] | None, settings: list[str] | None, **named: str | None
) -> dict[str, Any]:
    arguments: dict[str, Any] = {key: value for key, value in named.items() if value is not None}
    if label:
        arguments["label"] = label[0] if len(label) == 1 else label
    for setting in settings or []:
        key, equals, value = setting.partition("=")
        if not equals or not key.isidentifier() or key == "path":
            raise ArgumentError(f"--set takes name=value, not {setting!r}")
        arguments[key] = literal(value)
    return arguments


def literal(text: str) -> Any:
    """The Python value that the text spells, or else the text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text

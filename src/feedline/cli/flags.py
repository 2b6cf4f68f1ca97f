"""Rewording messages for the command line, where `split="val"` is `--split val`."""

import importlib
import inspect
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar

from typer.core import TyperCommand

from feedline.cli.data_options import literal
from feedline.errors import FeedlineError
from feedline.formats.discovery import opening

_QUOTED = r"""(?:'[^'\n]*'|"[^"\n]*")"""
_PARENTHESES = r"\((?:[^()\n]|\([^()\n]*\))*\)"
_VALUE = rf"{_QUOTED}|{_PARENTHESES}|\[[^]\n]*]|\{{.*\}}|True|False|None|-?\d+(?:\.\d+)?"
_WORD_START, _WORD_END = r"(?<![^\s(])", r"(?=[.,;:)]*(?:\s|$))"
_PATTERNS = (
    r"\w+\((?P<in_call>\w+)=\)",  # Decode(max_pixels=)
    # Python code and quoted names match here, and so stay as they are.
    rf"\w+ = fl\..*|\w+{_PARENTHESES}|{_WORD_START}{_QUOTED}",
    rf"{_WORD_START}(?P<keyword>\w+)=(?P<value>{_VALUE})?{_WORD_END}",  # split="val", split=
    rf"{_WORD_START}(?P<snake_case>[a-z]+_\w+){_WORD_END}",  # jpeg_quality
    r"(?:^|(?<=^each of ))(?P<subject>\w+)(?= must )",  # threads must be ...
)


class Command(TyperCommand):
    """A command whose errors name its flags."""

    #: The Typer context of the command that is running. Warnings come from any thread.
    running: ClassVar[Any] = None

    def invoke(self, ctx: Any) -> Any:
        Command.running = ctx
        try:
            return super().invoke(ctx)
        except FeedlineError as error:
            error.args = tuple(with_flags(a) if isinstance(a, str) else a for a in error.args)
            error.__notes__ = [with_flags(note) for note in getattr(error, "__notes__", ())]
            raise
        finally:
            Command.running = None


def with_flags(text: str) -> str:
    """The text, with the running command's flags in place of Python arguments."""
    if (context := Command.running) is None:
        return text
    options = {p.name: p for p in context.command.params if p.opts[0].startswith("--")}

    def reworded(match: re.Match[str]) -> str:
        name = match["keyword"] or match["in_call"] or match["snake_case"] or match["subject"]
        return (name and _flag(options, name, match["value"], bool(match["keyword"]))) or match[0]

    # A path may look like an argument, as the folder "label=3" does.
    paths = context.params.get("data") or ()
    typed = [rf"{_WORD_START}{re.escape(path)}(?![\w=])" for path in paths[:1]]
    # prepare(on_error="skip") is this command's on_error="skip".
    text = re.sub(rf"{_WORD_START}{context.command.name}\((\w+=(?:{_VALUE}))\)", r"\1", text)
    return re.sub("|".join([*typed, *_PATTERNS]), reworded, text)


def _flag(options: Mapping[str, Any], name: str, written: str | None, is_keyword: bool) -> str:
    """What to type for an argument and its value, or "" where the command has no way to take it."""
    value = None if written is None else literal(written)
    if option := options.get(name):
        flag: str = option.opts[0]
        if written is None or (option.is_flag and value is True):
            return flag
        if isinstance(value, dict):
            return f"{flag} {shlex.quote(json.dumps(value))}"
        if value is not None and not isinstance(value, bool):
            return f"{flag} {shlex.quote(str(value))}"
    if "settings" not in options or name not in _open_arguments():
        return ""
    if written is None:
        return f"--set {name}" + "=..." * is_keyword
    # `--set` takes text without quotes, unless that would be read as another value.
    text = value if isinstance(value, str) and literal(value) == value else written
    return f"--set {shlex.quote(f'{name}={text}')}"


def _open_arguments() -> set[str]:
    modules = (importlib.import_module(f"feedline.formats.{m}") for m in opening.FORMATS.values())
    shared = set(inspect.signature(opening.open).parameters) - {"path", "options"}
    return shared.union(*(module.OPTIONS for module in modules))

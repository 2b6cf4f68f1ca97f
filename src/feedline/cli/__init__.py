"""The command line. Commands hold no logic of their own."""

import sys
import warnings
from typing import Annotated

import typer

from feedline import __version__
from feedline.cli import commands
from feedline.cli.commands import bench, check, demo, index, inspect, prepare, preview
from feedline.cli.flags import Command, with_flags
from feedline.cli.profile import profile
from feedline.errors import FeedlineError

app = typer.Typer(
    help="Turns stored images into training batches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _command in demo, bench, inspect, check, preview, index, prepare, profile:
    app.command(cls=Command)(_command)
_cache = typer.Typer(help="List and clear what feedline has cached.", no_args_is_help=True)
_cache.command("list")(commands.list_entries)
_cache.command("clear")(commands.clear_entries)
app.add_typer(_cache, name="cache")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"feedline {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _plain_warning(message: Warning | str, *_: object, **__: object) -> str:
    """Without a place in the source, which would be inside Typer."""
    return f"feedline: warning: {with_flags(str(message))}\n"


def main() -> None:
    warnings.formatwarning = _plain_warning
    try:
        app()
    except (FeedlineError, OSError) as error:
        sys.exit("\n".join([f"feedline: {error}", *getattr(error, "__notes__", ())]))

"""What the commands share: their options, naming a pipeline, and printing a result."""

import functools
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from feedline import recipes
from feedline.cli.flags import with_flags
from feedline.errors import ArgumentError, NotFoundError
from feedline.io.paths import is_clutter
from feedline.pipeline import Pipeline

Data = Annotated[
    list[str], typer.Argument(help="A dataset: a folder, a URL, a pattern, or one or more files.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
PipelineName = Annotated[
    str,
    typer.Option(
        "--pipeline", help="A recipe, such as imagenet-train or imagenet-eval, or file.py:name."
    ),
]


def data_paths(data: list[str]) -> list[str]:
    """A shell's glob also gives files such as Thumbs.db, which feedline's own leaves out."""

    def is_wanted(name: str) -> bool:
        return name.startswith(".") or not is_clutter(name)  # A hidden name was typed.

    return [path for path in data if is_wanted(os.path.basename(path))] or data


def named_pipeline(name: str) -> Pipeline:
    path, _, variable = name.rpartition(":")
    if not path:
        makers = _recipes()
        if name not in makers:
            raise ArgumentError(f"{name!r} is not file.py:name, nor one of {', '.join(makers)}")
        return makers[name]()
    if not os.path.isfile(path):
        raise NotFoundError(f"there is no file {path}")
    # As `python file.py` does, so that it finds the modules beside it.
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    found = runpy.run_path(path).get(variable)
    found = found() if inspect.isfunction(found) else found
    if not isinstance(found, Pipeline):
        raise ArgumentError(
            f"{path} has no pipeline named {variable!r}, nor a function that makes one"
        )
    return found


def _recipes() -> dict[str, Callable[[], Pipeline]]:
    makers: dict[str, Callable[[], Pipeline]] = {}
    for name in recipes.__all__:
        recipe = getattr(recipes, name)
        if "train" in inspect.signature(recipe).parameters:
            makers[f"{name}-train"] = functools.partial(recipe, train=True)
            makers[f"{name}-eval"] = functools.partial(recipe, train=False)
        else:
            makers[name] = recipe
    return makers


def report(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    typer.echo(json.dumps(result, indent=2) if as_json else with_flags(text))

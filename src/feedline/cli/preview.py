"""`feedline preview`."""

from pathlib import Path
from typing import Annotated

import typer

from feedline.cli import common, data_options
from feedline.formats.discovery.opening import open as open_dataset
from feedline.tools.preview import preview as showing
from feedline.tools.preview.sheet import PREVIEW_SHEET
from feedline.util.wording import counted


@data_options.with_data_options
def preview(
    arguments: data_options.OpenArguments,
    data: common.Data,
    pipeline: common.PipelineName = "imagenet-train",
    out: Annotated[Path, typer.Option(help="Where the sheet goes.")] = Path(PREVIEW_SHEET),
    samples: Annotated[int, typer.Option(min=1, help="How many samples, drawn at random.")] = 6,
    index: Annotated[
        list[int] | None, typer.Option(help="Show this sample instead. May be repeated.")
    ] = None,
    draws: Annotated[
        int | None,
        typer.Option(
            min=1, max=1000, help="A column for each of this many draws, not for each step."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the samples and the draws.")] = 0,
    tile: Annotated[int, typer.Option(min=32, help="The side of a tile, in pixels.")] = 160,
    as_json: common.AsJson = False,
) -> None:
    """Write a contact sheet of what a pipeline does, with labels, boxes and masks."""
    dataset = open_dataset(common.data_paths(data), **arguments)
    steps = common.named_pipeline(pipeline)
    result = showing.preview(
        dataset, steps, out, samples=samples, indices=index or (), draws=draws, seed=seed, side=tile
    )
    rows, columns = (
        counted(len(result["rows"]), "sample"),
        counted(len(result["columns"]), "column"),
    )
    text = f"Wrote {rows} in {columns} to {out}"
    common.report(result, text, as_json)

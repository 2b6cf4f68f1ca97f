"""`feedline check`."""

from typing import Annotated

import typer

from feedline.cli import common, data_options
from feedline.imaging import DEFAULT_MAX_PIXELS
from feedline.survey.checking import check_data
from feedline.survey.text import check_text


def check(
    data: common.Data,
    split: common.Split = None,
    name: common.Name = None,
    format: data_options.Format = None,
    classes: data_options.Classes = None,
    image: data_options.Image = None,
    label: data_options.Label = None,
    mask: data_options.Mask = None,
    settings: data_options.Settings = None,
    threads: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
    max_pixels: Annotated[
        int, typer.Option(min=1, help="A larger image counts as bad.")
    ] = DEFAULT_MAX_PIXELS,
    as_json: common.AsJson = False,
) -> None:
    """Decode every sample; list bad, EXIF-rotated and duplicate ones. Fails if any is bad."""
    arguments = data_options.open_arguments(
        label,
        settings,
        split=split,
        name=name,
        format=format,
        classes=classes,
        image=image,
        mask=mask,
    )
    result = check_data(data, arguments, threads, max_pixels)
    common.report(result, check_text(result), as_json)
    raise typer.Exit(1 if result["bad"] or result["failed_splits"] else 0)

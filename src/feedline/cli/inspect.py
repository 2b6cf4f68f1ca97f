"""`feedline inspect`."""

from typing import Annotated

import typer

from feedline.cli import common, data_options
from feedline.survey.inspection import inspect_data
from feedline.survey.text import inspection_text


def inspect(
    data: common.Data,
    split: common.Split = None,
    name: common.Name = None,
    format: data_options.Format = None,
    classes: data_options.Classes = None,
    image: data_options.Image = None,
    label: data_options.Label = None,
    mask: data_options.Mask = None,
    settings: data_options.Settings = None,
    samples: Annotated[
        int, typer.Option(min=0, help="Images of each split to read headers from; 0 for all.")
    ] = 1000,
    as_json: common.AsJson = False,
) -> None:
    """Show a dataset's format, splits, classes and images, and the Python that opens it."""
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
    result = inspect_data(data, arguments, samples)
    common.report(result, inspection_text(result), as_json)

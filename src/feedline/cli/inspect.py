"""`feedline inspect`."""

from typing import Annotated

import typer

from feedline.cli import common, data_options
from feedline.tools.inspection.inspection import inspect_data
from feedline.tools.inspection.text import inspection_text


@data_options.with_data_options
def inspect(
    arguments: data_options.OpenArguments,
    data: common.Data,
    samples: Annotated[
        int, typer.Option(min=0, help="Images of each split to read headers from; 0 for all.")
    ] = 1000,
    as_json: common.AsJson = False,
) -> None:
    """Show a dataset's format, splits, classes and images, and the Python that opens it."""
    result = inspect_data(common.data_paths(data), arguments, samples)
    common.report(result, inspection_text(result), as_json)

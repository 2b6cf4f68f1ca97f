"""`feedline check`."""

from typing import Annotated

import typer

from feedline.cli import common, data_options
from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.tools.inspection.checking import check_data
from feedline.tools.inspection.text import check_text


@data_options.with_data_options
def check(
    arguments: data_options.OpenArguments,
    data: common.Data,
    threads: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
    max_pixels: Annotated[
        int, typer.Option(min=1, help="A larger image counts as bad.")
    ] = DEFAULT_MAX_PIXELS,
    as_json: common.AsJson = False,
) -> None:
    """Decode every sample; list bad, EXIF-rotated and duplicate ones. Fails if any is bad."""
    result = check_data(common.data_paths(data), arguments, threads, max_pixels)
    common.report(result, check_text(result), as_json)
    raise typer.Exit(1 if result["bad"] or result["failed_splits"] else 0)

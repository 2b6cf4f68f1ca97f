import os
from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.common import AsJson, Seconds, report
from feedline.errors import ArgumentError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.tools.measure import describe
from feedline.tools.preview import demo as showing
from feedline.tools.preview.sheet import DEMO_SHEET, PREVIEW_SHEET


def demo(
    out: Annotated[Path, typer.Option(help="Where the contact sheet goes.")] = Path(DEMO_SHEET),
    seconds: Seconds = 3.0,
    as_json: AsJson = False,
) -> None:
    """Draw a small dataset, stream training batches from it, and write a contact sheet."""
    if out == Path(DEMO_SHEET):
        _require_no_images_here()
    result = showing.demo(out, seconds)
    text = (
        f"Drew {result['samples']} JPEGs in {len(result['classes'])} classes, and ran the ImageNet "
        f"training recipe on them:\n{describe(result)}\nOne batch is shown in {result['sheet']}"
    )
    report(result, text, as_json)


def _require_no_images_here() -> None:
    if any(map(has_image_suffix, set(os.listdir()) - {DEMO_SHEET, PREVIEW_SHEET})):
        raise ArgumentError(
            "this folder holds images, so a sheet in it could become a part of a dataset. "
            "Say where it goes with --out, such as --out ../demo.png."
        )

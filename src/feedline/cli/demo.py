from pathlib import Path
from typing import Annotated

import typer

from feedline.cli.common import AsJson, Seconds, report
from feedline.measure import describe
from feedline.showing import demo as showing


def demo(
    out: Annotated[Path, typer.Option(help="Where the contact sheet goes.")] = Path(
        "feedline-demo.png"
    ),
    seconds: Seconds = 3.0,
    as_json: AsJson = False,
) -> None:
    """Draw a small dataset, stream training batches from it, and write a contact sheet."""
    result = showing.demo(out, seconds)
    text = (
        f"Drew {result['samples']} JPEGs in {len(result['classes'])} classes, and ran the ImageNet "
        f"training recipe on them:\n{describe(result)}\nOne batch is shown in {result['sheet']}"
    )
    report(result, text, as_json)

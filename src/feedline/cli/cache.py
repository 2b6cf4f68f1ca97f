from pathlib import Path
from typing import Annotated

import typer

from feedline.cache import catalogue
from feedline.cli.common import AsJson, report
from feedline.io.cache.indexes import cache_folder
from feedline.util.sizes import shown
from feedline.util.wording import printable

app = typer.Typer(help="List and clear what feedline has cached.", no_args_is_help=True)
Folder = Annotated[Path | None, typer.Option("--cache-dir", help="Instead of the usual folder.")]


@app.command("list")
def list_entries(folder: Folder = None, as_json: AsJson = False) -> None:
    """List the caches, indexes and unpacked copies, and the data that each was made from."""
    folder = folder or cache_folder()
    _report(catalogue.entries(folder), f"in {folder}", as_json)


@app.command()
def clear(
    names: Annotated[
        list[str] | None, typer.Argument(help="Names, or their starts. By default, all.")
    ] = None,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Remove them. They are made again when they are needed."""
    _report(catalogue.clear(folder or cache_folder(), names or []), "removed", as_json)


def _report(entries: list[catalogue.Entry], where: str, as_json: bool) -> None:
    total = sum(entry.size for entry in entries)
    width = max((len(entry.name) for entry in entries), default=0)
    lines = [
        printable(f"{name:<{width}}  {shown(size):>9}  {kind}{f': {about}' if about else ''}")
        for name, kind, size, about, _ in entries
    ]
    listed = [entry._asdict() | {"path": str(entry.path)} for entry in entries]
    summary = (
        f"{len(entries)} {'entry' if len(entries) == 1 else 'entries'}, {shown(total)}, {where}"
    )
    report({"entries": listed, "bytes": total}, "\n".join([*lines, summary]), as_json)

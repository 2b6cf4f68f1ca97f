"""The commands, apart from `profile`. Each calls one function, and prints its result."""

import os
from pathlib import Path
from typing import Annotated

import typer

from feedline.cache import catalogue
from feedline.cli.common import AsJson, Data, PipelineName, data_paths, named_pipeline, report
from feedline.cli.data_options import OpenArguments, with_data_options
from feedline.codecs import DEFAULT_MAX_PIXELS
from feedline.errors import ArgumentError
from feedline.formats.discovery.listing import has_image_suffix
from feedline.formats.discovery.opening import open as open_dataset
from feedline.io.cache.folder import cache_folder
from feedline.io.urls.typed import options_for
from feedline.loader import Loader
from feedline.store.indexing import build_index
from feedline.store.prepare import prepare as prepare_store
from feedline.store.report import store_report, store_text
from feedline.tools.inspection.checking import check_data
from feedline.tools.inspection.inspection import inspect_data
from feedline.tools.inspection.text import check_text, inspection_text
from feedline.tools.measure import describe, measure
from feedline.tools.preview.demo import demo as run_demo
from feedline.tools.preview.preview import preview as write_preview
from feedline.tools.preview.sheet import DEMO_SHEET, PREVIEW_SHEET
from feedline.util.sizes import shown
from feedline.util.wording import counted, printable

Seconds = Annotated[float, typer.Option(help="How long to measure.")]
Threads = Annotated[int | None, typer.Option(help="By default, all cores.")]
Executor = Annotated[
    str, typer.Option(help="threads, or ray for the cluster at RAY_ADDRESS or else a local one.")
]
Folder = Annotated[Path | None, typer.Option("--cache-dir", help="Instead of the usual folder.")]


def demo(
    out: Annotated[Path, typer.Option(help="Where the contact sheet goes.")] = Path(DEMO_SHEET),
    seconds: Seconds = 3.0,
    as_json: AsJson = False,
) -> None:
    """Draw a small dataset, stream training batches from it, and write a contact sheet."""
    others = set(os.listdir()) - {DEMO_SHEET, PREVIEW_SHEET}
    if out == Path(DEMO_SHEET) and any(map(has_image_suffix, others)):
        raise ArgumentError(
            "this folder holds images, so a sheet in it could become a part of a dataset. "
            "Say where it goes with --out, such as --out ../demo.png."
        )
    result = run_demo(out, seconds)
    text = (
        f"Drew {result['samples']} JPEGs in {len(result['classes'])} classes, and ran the ImageNet "
        f"training recipe on them:\n{describe(result)}\nOne batch is shown in {result['sheet']}"
    )
    report(result, text, as_json)


@with_data_options
def bench(
    arguments: OpenArguments,
    data: Data,
    pipeline: PipelineName = "imagenet-train",
    batch_size: int = 64,
    threads: Threads = None,
    executor: Executor = "threads",
    seconds: Seconds = 5.0,
    as_json: AsJson = False,
) -> None:
    """Measure images a second, CPU time an image and memory on your own data."""
    dataset, steps = open_dataset(data_paths(data), **arguments), named_pipeline(pipeline)
    with Loader(
        dataset,
        steps,
        batch_size=batch_size,
        threads=threads,
        shuffle=True,
        epochs=None,
        shard=False,
        executor=executor,
    ) as loader:
        result = measure(loader, seconds)
    report(result, describe(result), as_json)


@with_data_options
def inspect(
    arguments: OpenArguments,
    data: Data,
    samples: Annotated[
        int, typer.Option(min=0, help="Images of each split to read headers from; 0 for all.")
    ] = 1000,
    as_json: AsJson = False,
) -> None:
    """Show a dataset's format, splits, classes and images, and the Python that opens it."""
    result = inspect_data(data_paths(data), arguments, samples)
    report(result, inspection_text(result), as_json)


@with_data_options
def check(
    arguments: OpenArguments,
    data: Data,
    threads: Annotated[int | None, typer.Option(min=1, help="By default, one a core.")] = None,
    max_pixels: Annotated[
        int, typer.Option(min=1, help="A larger image counts as bad.")
    ] = DEFAULT_MAX_PIXELS,
    as_json: AsJson = False,
) -> None:
    """Decode every sample; list bad, EXIF-rotated and duplicate ones. Fails if any is bad."""
    result = check_data(data_paths(data), arguments, threads, max_pixels)
    report(result, check_text(result), as_json)
    raise typer.Exit(1 if result["bad"] or result["failed_splits"] else 0)


@with_data_options
def preview(
    arguments: OpenArguments,
    data: Data,
    pipeline: PipelineName = "imagenet-train",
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
    as_json: AsJson = False,
) -> None:
    """Write a contact sheet of what a pipeline does, with labels, captions and targets."""
    dataset = open_dataset(data_paths(data), **arguments)
    steps = named_pipeline(pipeline)
    result = write_preview(
        dataset, steps, out, samples=samples, indices=index or (), draws=draws, seed=seed, side=tile
    )
    # A terminal may show scripts for which the sheet has no font.
    for row in (row for row in result["rows"] if "text" in row and not as_json):
        text = " ".join(row["text"].split())
        typer.echo(printable(f"#{row['index']}: {text[:300]}{'…' * (len(text) > 300)}"))
    rows, columns = len(result["rows"]), len(result["columns"])
    report(
        result, f"Wrote {counted(rows, 'sample')} in {counted(columns, 'column')} to {out}", as_json
    )


@with_data_options
def prepare(
    arguments: OpenArguments,
    data: Data,
    to: Annotated[str, typer.Option(help="A new or empty folder or URL, or that of this store.")],
    pipeline: Annotated[
        str | None,
        typer.Option(help="A recipe or file.py:name. Without it, the files are packed untouched."),
    ] = None,
    after: Annotated[
        str | None,
        typer.Option(help="A step's number or name. By default, the last before any random one."),
    ] = None,
    compression: Annotated[str, typer.Option(help="none, gzip, zlib or zstd.")] = "none",
    shards: Annotated[int | None, typer.Option(help="By default, one a 4,096 samples.")] = None,
    longest_side: Annotated[int | None, typer.Option(help="Lossy: shrink larger images.")] = None,
    jpeg_quality: Annotated[int | None, typer.Option(help="Lossy: re-encode as JPEG.")] = None,
    on_error: Annotated[str, typer.Option(help="raise at a bad sample, or skip it.")] = "raise",
    max_errors: Annotated[
        int | None, typer.Option(help="The most to skip. By default 1%, or at least 100.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a store of other data, steps or options.")
    ] = False,
    threads: Threads = None,
    executor: Executor = "threads",
    as_json: AsJson = False,
) -> None:
    """Run a pipeline's first steps once, and store the results as TFRecord. Resumes if stopped."""
    options = arguments.pop("storage_options", None)
    paths = data_paths(data)
    prepare_store(
        open_dataset(paths, **arguments, storage_options=options_for(paths[0], options, to)),
        None if pipeline is None else named_pipeline(pipeline),
        to=to,
        after=int(after) if after and after.lstrip("-").isdecimal() else after,
        compression=compression,
        shards=shards,
        longest_side=longest_side,
        jpeg_quality=jpeg_quality,
        on_error=on_error,
        max_errors=max_errors,
        overwrite=overwrite,
        threads=threads,
        storage_options=options,
        executor=executor,
    )
    result = store_report(to, options)
    report(result, store_text(result), as_json)


@with_data_options
def index(
    arguments: OpenArguments, data: Data, executor: Executor = "threads", as_json: AsJson = False
) -> None:
    """Put an index beside tar or TFRecord shards, so that no other machine has to scan them."""
    samples = len(build_index(data_paths(data), executor=executor, **arguments))
    report({"samples": samples}, f"The index is up to date: {counted(samples, 'sample')}.", as_json)


def list_entries(folder: Folder = None, as_json: AsJson = False) -> None:
    """List the caches, indexes and unpacked copies, and the data that each was made from."""
    folder = folder or cache_folder()
    _report_entries(catalogue.entries(folder), f"in {folder}", as_json)


def clear_entries(
    names: Annotated[
        list[str] | None, typer.Argument(help="Names, or their starts. By default, all.")
    ] = None,
    folder: Folder = None,
    as_json: AsJson = False,
) -> None:
    """Remove them. They are made again when they are needed."""
    _report_entries(catalogue.clear(folder or cache_folder(), names or []), "removed", as_json)


def _report_entries(entries: list[catalogue.Entry], where: str, as_json: bool) -> None:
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

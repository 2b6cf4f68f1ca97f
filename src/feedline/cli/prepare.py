"""`feedline prepare`."""

from typing import Annotated

import typer

from feedline.cli import common, data_options
from feedline.formats.discovery.opening import open as open_dataset
from feedline.io.urls.typed import options_for
from feedline.store.prepare import prepare as prepare_store
from feedline.store.report import store_report, store_text


@data_options.with_data_options
def prepare(
    arguments: data_options.OpenArguments,
    data: common.Data,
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
    threads: Annotated[int | None, typer.Option(help="By default, all cores.")] = None,
    executor: common.Executor = "threads",
    as_json: common.AsJson = False,
) -> None:
    """Run a pipeline's first steps once, and store the results as TFRecord. Resumes if stopped."""
    options = arguments.pop("storage_options", None)
    paths = common.data_paths(data)
    prepare_store(
        open_dataset(paths, **arguments, storage_options=options_for(paths[0], options, to)),
        None if pipeline is None else common.named_pipeline(pipeline),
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
    common.report(result, store_text(result), as_json)

from typing import Annotated

import typer

from feedline.cli import data_options
from feedline.cli.common import (
    AsJson,
    Data,
    Executor,
    PipelineName,
    Seconds,
    data_paths,
    named_pipeline,
    report,
)
from feedline.formats.discovery.opening import open as open_dataset
from feedline.loader import Loader
from feedline.tools.measure import describe, measure


@data_options.with_data_options
def bench(
    arguments: data_options.OpenArguments,
    data: Data,
    pipeline: PipelineName = "imagenet-train",
    batch_size: int = 64,
    threads: Annotated[int | None, typer.Option(help="By default, all cores.")] = None,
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

"""`feedline profile`."""

import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from feedline.cli import common, data_options
from feedline.errors import ArgumentError, DataWarning
from feedline.formats.discovery.opening import open as open_dataset
from feedline.tools.profiling import profiler
from feedline.tools.profiling.report import Profile
from feedline.tools.profiling.tables import report_path
from feedline.util.arguments import whole
from feedline.util.outputs import require_outside
from feedline.util.sizes import byte_count


def _option(help: str, panel: str) -> Any:
    return typer.Option(help=help, rich_help_panel=panel)


_TRY = "What to try (several values with commas between them)"
_RANK, _SAVE = "Ranking (by default, the fastest first)", "Reports"


@data_options.with_data_options
def profile(
    arguments: data_options.OpenArguments,
    data: Annotated[
        list[str] | None, typer.Argument(help="A dataset, unless the pipeline has a source.")
    ] = None,
    pipeline: common.PipelineName = "imagenet-train",
    strategies: Annotated[str | None, _option("By name or step number; default all.", _TRY)] = None,
    samples: Annotated[
        str | None, _option("A count, a fraction such as 0.2, or all.", _TRY)
    ] = None,
    threads: Annotated[str | None, _option("By default, all cores.", _TRY)] = None,
    shards: Annotated[str | None, _option("Measure stores of so many files.", _TRY)] = None,
    compression: Annotated[str, _option("none, gzip, zlib or zstd.", _TRY)] = "none",
    reading: Annotated[str, _option("cold, warm or memory.", _TRY)] = "warm",
    weights: Annotated[str | None, _option("Offline time,storage,speed: 1,0,1.", _RANK)] = None,
    budget: Annotated[str | None, _option("The most to write, such as 50GB.", _RANK)] = None,
    epochs: Annotated[int | None, _option("Least total time for so many epochs.", _RANK)] = None,
    html: Annotated[Path | None, _option("Write a page with the plots.", _SAVE)] = None,
    csv: Annotated[Path | None, _option("Write a row for each strategy.", _SAVE)] = None,
    runs_csv: Annotated[Path | None, _option("Write a row for each run.", _SAVE)] = None,
    system_csv: Annotated[Path | None, _option("Write the machine's load.", _SAVE)] = None,
    load: Annotated[Path | None, _option("Rank a saved CSV or JSON; run nothing.", _SAVE)] = None,
    extrapolate: Annotated[
        str | None, _option("To so many samples, or a source's size: 147GB.", _SAVE)
    ] = None,
    runs: Annotated[int, typer.Option(help="How often each strategy is timed.")] = 3,
    seconds: Annotated[float | None, typer.Option(help="About how long a run lasts.")] = None,
    batch_size: int = 64,
    prefetch: Annotated[int | None, typer.Option(help="Batches to make ahead.")] = None,
    seed: int = 0,
    directory: Annotated[Path | None, typer.Option(help="The disk to try things on.")] = None,
    tag: Annotated[str, typer.Option(help="A note that is kept with each result.")] = "",
    as_json: common.AsJson = False,
) -> None:
    """Measure each way to split a pipeline between once and every epoch, and rank them."""
    ranking: dict[str, Any] = {"weights": _values(weights), "budget": budget, "epochs": epochs}
    scale = _scale(extrapolate)
    reports = _reports(
        load,
        ("--csv", csv, "table of results"),
        ("--runs-csv", runs_csv, "table of runs"),
        ("--system-csv", system_csv, "log of the machine"),
        ("--html", html, "page"),
    )
    if load:
        found = Profile.load(load)
        found = found.rank(**ranking) if weights or budget or epochs else found
    else:
        paths = common.data_paths(data) if data else None
        dataset = open_dataset(paths, **arguments) if paths or "name" in arguments else None
        steps = common.named_pipeline(pipeline)
        source = steps.source if dataset is None else dataset
        for option, path in reports.items():
            require_outside(path, [own.path for own in getattr(source, "folders", ())], option)
        # A scheduler's signal then removes the files on its way out, as Ctrl-C does.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # The report has them.
            found = profiler.profile(
                dataset,
                steps,
                strategies=_values(strategies),
                samples=_values(samples),
                threads=_values(threads),
                shards=_values(shards),
                compression=_values(compression),
                reading=_values(reading),
                runs=runs,
                seconds=seconds,
                batch_size=batch_size,
                prefetch=prefetch,
                seed=seed,
                directory=directory,
                tag=tag,
                **ranking,
            )
    if scale:
        found = found.extrapolate(**scale)
    # Printed first, so that a file that cannot be written does not cost the measurements.
    common.report(found.to_dict(), str(found), as_json)
    if csv or runs_csv or system_csv:
        found.to_csv(csv, runs=runs_csv, system=system_csv)
    if html:
        found.to_html(html)


def _reports(load: Path | None, *wanted: tuple[str, Path | None, str]) -> dict[str, Path]:
    """The files to write, by option. Checked at the start, so that a slip costs no measurements."""
    paths = {option: report_path(path, kind) for option, path, kind in wanted if path}
    taken: dict[str, str] = {}
    for option, path in (({"--load": load.expanduser()} if load else {}) | paths).items():
        other = taken.setdefault(os.path.realpath(path), option)
        if other != option and not (path.exists() and not path.is_file()):  # As /dev/stdout.
            raise ArgumentError(f"{other} and {option} both name {path}. Give each its own file.")
    return paths


def _scale(text: str | None) -> dict[str, Any]:
    """For `Profile.extrapolate`. Checked at the start, so that a slip costs no measurements."""
    if text is None:
        return {}
    if (digits := text.replace(",", "").replace("_", "")).isdecimal():
        return {"samples": whole("--extrapolate", int(digits), 1)}
    return {"size": byte_count("--extrapolate", text)}


def _values(text: str | None) -> list[Any] | None:
    if text is None:
        return None
    return [data_options.literal(part.strip()) for part in text.split(",") if part.strip()]

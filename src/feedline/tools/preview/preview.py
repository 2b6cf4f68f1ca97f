"""A contact sheet of what a pipeline does to some samples."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedline.data.dataset import Dataset
from feedline.errors import ArgumentError
from feedline.formats.images.layout import splits_beside
from feedline.loader import Loader
from feedline.pipeline import Pipeline
from feedline.plan.chain import arrange
from feedline.plan.planner import schema_after
from feedline.steps.batch.collate import Collate
from feedline.steps.batch.map_batch import MapBatch
from feedline.steps.batch.step import BatchStep
from feedline.steps.decode import Decode
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.steps.views import Views
from feedline.tools.preview.sheet import Tile, contact_sheet, require_sheet_path, save_sheet
from feedline.tools.preview.tiles import tiles_of
from feedline.util import rng
from feedline.util.outputs import require_outside, require_place_for_image
from feedline.util.progress import progress

#: A heading, the steps to run, and the epoch to run them in.
_Stage = tuple[str, tuple[Step, ...], int]
_MAX_PIXELS = 1 << 28


def preview(
    data: Dataset,
    pipeline: Pipeline,
    sheet: Path,
    *,
    samples: int = 6,
    indices: Sequence[int] = (),
    draws: int | None = None,
    seed: int = 0,
    side: int = 160,
) -> dict[str, Any]:
    """Writes a row for each sample, and a column for each step or for each of `draws` epochs."""
    if sheet.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ArgumentError(f"the sheet must be a .png, .jpg or .webp file, not {sheet.name}")
    _require_apart(sheet, data)
    require_sheet_path(sheet)
    Loader(data, pipeline, batch_size=1, shard=False).close()  # Refuses what training would.
    picks = list(indices) or rng.sample(seed, len(data), samples, "preview").tolist()
    places = [data.locate(index) for index in picks]
    picks = [index % len(data) for index in picks]
    # Padding, lists and patches only arrange the pictures that are there before them.
    shown = tuple(itertools.takewhile(lambda step: not isinstance(step, Collate), pipeline.steps))
    stages = _by_step(shown, data)
    if draws:
        stages[1:] = [(f"draw {epoch + 1}", shown, epoch) for epoch in range(draws)]
    views = (len(arrange(pipeline.steps).views) or 1) * max(len(data.schema.dense), 1)
    if len(picks) * len(stages) * views * side**2 > _MAX_PIXELS:
        raise ArgumentError("the sheet would be too large. Ask for fewer samples or draws.")

    headings: list[str] = []
    columns: list[list[Tile]] = []
    with progress("running the pipeline", len(stages)) as advance:
        for heading, steps, epoch in stages:
            made = _columns(data, steps, picks, seed, epoch)
            name, bracket, arguments = heading.partition("(")
            headings += [f"{name}{part}{bracket}{arguments}" for part in made]
            columns += made.values()
            advance(1)
    columns[0] = [
        tile._replace(caption=[f"#{index}, {tile.caption[0]}", *tile.caption[1:]])
        for tile, index in zip(columns[0], picks, strict=True)
    ]
    picture = contact_sheet(list(zip(*columns, strict=True)), side, headings)
    save_sheet(picture, sheet)
    rows = [
        {"index": index, "place": place, "label": ", ".join(tile.caption[1:])}
        | ({"text": tile.text} if tile.text else {})
        for index, place, tile in zip(picks, places, columns[0], strict=True)
    ]
    return {"sheet": str(sheet), "columns": headings, "rows": rows}


def _require_apart(sheet: Path, data: Dataset) -> None:
    """Also from images that a pattern, a table or a link leads to."""
    require_place_for_image(sheet, data.folders, "--out")
    if os.path.isfile(data.locate(0)):
        for folder in data.folders:  # The other splits belong to the dataset too.
            require_outside(sheet, splits_beside(os.path.abspath(folder.path)), "--out")
        folders = {os.path.dirname(data.locate(index)) for index in range(len(data))}
        beside = [own for own in folders if os.path.realpath(own) == str(sheet.resolve().parent)]
        require_outside(sheet, beside, "--out")


def _by_step(steps: tuple[Step, ...], data: Dataset) -> list[_Stage]:
    """The pipeline up to each step. A step draws the same whatever follows it.

    Inside Views, the steps are those of the first view.
    """
    stages: list[_Stage] = []
    decodes = []
    for end, step in enumerate(steps, 1):
        if isinstance(step, Views):
            first = step.views[0]
            stages += [
                (_heading(inner), (*steps[: end - 1], Views([first[:count]])), 0)
                for count, inner in enumerate(first, 1)
            ]
            decodes += [isinstance(inner, Decode) for inner in first]
        stages.append((_heading(step), steps[:end], 0))
        decodes.append(isinstance(step, Decode))
    if not data.spec.is_encoded:
        return stages if decodes[:1] == [True] else [("stored", (), 0), *stages]
    if any(decodes):
        return stages[decodes.index(True) :]
    # A function decodes: at the latest, the last one before a native step.
    functions = [isinstance(step, Map) for step in steps]
    return stages[[*functions, False].index(False, functions.index(True)) - 1 :]


def _heading(step: Step) -> str:
    if step.declared:
        return step.declared.name
    return "Views" if isinstance(step, Views) else str(step)


def _columns(
    data: Dataset, steps: tuple[Step, ...], picks: list[int], seed: int, epoch: int
) -> dict[str, list[Tile]]:
    chain = arrange(steps)
    # Images may differ in size until the end, so they share a batch only where steps need one.
    whole = [link.step for link in chain.batch_links if isinstance(link.step, BatchStep)]
    mixes = any(isinstance(s, MapBatch) or (s.random and s.reads_images) for s in whole)
    size = len(picks) if mixes else 1
    # A mosaic takes its other images from the samples that the order has.
    order = np.concatenate([picks, np.arange(len(data) if chain.mosaic else 0)])
    with Loader(
        data, Pipeline(steps), batch_size=size, order=order, seed=seed, shard=False
    ) as loader:
        loader.set_epoch(epoch)
        schema, classes = schema_after(chain, data.schema), data.classes or ()
        batches = itertools.islice(loader, len(picks) // size)
        parts = [tiles_of(batch, chain, data.spec, schema, classes) for batch in batches]
    columns = {name: [tile for part in parts for tile in part[name]] for name in parts[0]}
    if any(len(column) != len(picks) for column in columns.values()):
        raise ArgumentError(f"{steps[-1]} changes the number of rows, so they cannot be shown")
    return columns

"""The whole product in a few seconds, on data that it draws itself."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from feedline import recipes
from feedline.formats.discovery.opening import open as open_dataset
from feedline.loader import Loader
from feedline.steps.colour.values import IMAGENET_MEAN, IMAGENET_STD
from feedline.tools.measure import measure
from feedline.tools.preview.sheet import Tile, contact_sheet, require_sheet_path, save_sheet
from feedline.util.progress import progress

_SIDES = {"circle": 60, "hexagon": 6, "square": 4, "triangle": 3}
_IMAGES_PER_CLASS = 32
_COLUMNS, _ROWS = 8, 4


def demo(sheet: Path, seconds: float) -> dict[str, Any]:
    """Draws labelled JPEGs, streams training batches from them, and writes a contact sheet."""
    require_sheet_path(sheet)
    with tempfile.TemporaryDirectory() as folder:
        draw_dataset(Path(folder))
        data = open_dataset(folder)
        with Loader(data, recipes.imagenet(), batch_size=64, shuffle=True, epochs=None) as loader:
            names = data.classes or []
            _write_sheet(loader.peek(), names, sheet)
            speed = measure(loader, seconds)
    return {**speed, "samples": len(data), "classes": names, "sheet": str(sheet)}


def _write_sheet(batch: dict[str, Any], names: list[str], sheet: Path) -> None:
    count = _ROWS * _COLUMNS
    pixels = np.rint((batch["image"][:count] * IMAGENET_STD + IMAGENET_MEAN) * 255).astype(np.uint8)
    labels = batch["label"][:count]
    tiles = [Tile(image, [names[label]]) for image, label in zip(pixels, labels, strict=True)]
    rows = [tiles[start : start + _COLUMNS] for start in range(0, count, _COLUMNS)]
    save_sheet(contact_sheet(rows), sheet, "PNG")


def draw_dataset(root: Path) -> None:
    """A folder of JPEGs for each shape, about as large as ImageNet's."""
    rng = np.random.default_rng(0)
    grain = Image.fromarray(rng.integers(0, 256, (500, 500, 3), np.uint8))
    with progress("drawing images", len(_SIDES) * _IMAGES_PER_CLASS) as advance:
        for name, sides in _SIDES.items():
            (root / name).mkdir()
            for number in range(_IMAGES_PER_CLASS):
                size = (500, 375) if rng.random() < 0.7 else (375, 500)
                picture = Image.fromarray(rng.integers(20, 150, (3, 4, 3), np.uint8)).resize(size)
                x, y = (np.array(size) * rng.uniform(0.42, 0.58, 2)).tolist()
                ImageDraw.Draw(picture).regular_polygon(
                    (x, y, rng.uniform(70, 120)),
                    sides,
                    rotation=rng.uniform(0, 360),
                    fill=tuple(rng.integers(150, 256, 3).tolist()),
                )
                # Without grain the files would be far smaller, and faster, than photographs.
                picture = Image.blend(picture, grain.crop((0, 0, *size)), 0.1)
                picture.save(
                    root / name / f"{number:03}.jpg", quality=92, subsampling=number % 2 * 2
                )
                advance(1)

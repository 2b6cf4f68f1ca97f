import io
import json

import numpy as np
import pytest
from pictures import jpegs, noise
from PIL import Image
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app
from feedline.errors import ArgumentError, OutOfRangeError
from feedline.tools.preview.lettering import font_for, wrapped
from feedline.tools.preview.preview import preview
from feedline.tools.preview.tiles import label_lines

SIDE = 32
DATA = fl.from_arrays(jpegs(4), ["cat", "dog", "cat", "owl"])
CROP = fl.RandomResizedCrop(SIDE)


@pytest.fixture
def show(tmp_path):
    def show(data, *steps, indices=(0,), **options):
        """The report, and the tiles of the first row."""
        path = tmp_path / "new" / "sheet.png"
        result = preview(data, fl.Pipeline(*steps), path, indices=indices, side=SIDE, **options)
        strip = np.asarray(Image.open(path))[38 : 38 + SIDE, 6:].astype(int)
        return result, [tile[:, :SIDE] for tile in np.split(strip, len(result["columns"]), 1)]

    return show


def test_each_step_is_shown_as_the_loader_draws_it(show):
    steps = [
        fl.Decode(),
        CROP,
        fl.RandomVerticalFlip(1),
        fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD),
    ]
    result, (_, cropped, flipped, normalised) = show(DATA, steps, indices=[3, 1], seed=5)
    batch = fl.Loader(DATA, steps[:3], batch_size=4, seed=5).peek()
    assert np.array_equal(flipped, batch["image"][3]) and np.array_equal(cropped, flipped[::-1])
    assert np.array_equal(normalised, flipped)
    assert result["columns"] == list(map(str, steps))
    assert [(row["index"], row["label"]) for row in result["rows"]] == [(3, "owl"), (1, "dog")]


def test_draws_are_the_loaders_epochs(show):
    result, (_, *draws) = show(DATA, fl.Decode(), CROP, draws=3)
    loader = fl.Loader(DATA, [fl.Decode(), CROP], batch_size=4, epochs=3)
    assert np.array_equal(draws, [batch["image"][0] for batch in loader])
    assert result["columns"] == ["Decode()", "draw 1", "draw 2", "draw 3"]


@pytest.mark.parametrize(
    "step",
    [
        fl.Rescale(-1, 1),
        fl.Standardize(),
        fl.ToDtype("bfloat16", scale=True),
        fl.Map(lambda image: image * 3.0 - 1000),
        fl.Normalize(0.5, 0.1),
    ],
    ids=str,
)
@pytest.mark.parametrize("channels", [1, 3])
def test_floats_look_like_the_image(show, step, channels):
    _, (stored, shown) = show(fl.from_arrays([noise(SIDE, SIDE, channels)]), step)
    assert abs(stored - shown).max() <= 1 and stored.std() > 50


def test_masks_and_boxes_are_drawn_where_they_are(show):
    mask = np.zeros((SIDE, SIDE), np.uint8)
    mask[:8, :8] = 3
    data = fl.from_arrays([mask * 0], mask=[mask], boxes=[[[0.5, 0.0, 1.0, 0.5]]])
    _, (stored, flipped) = show(data, fl.RandomHorizontalFlip(1))
    for marked in stored.any(2), flipped.any(2)[:, ::-1]:
        assert marked[:8, :8].all() and marked[17:, 0].all() and marked[-1, :15].all()
        assert not marked[:, 18:].any() and not marked[20:28, 4:12].any()


@pytest.mark.parametrize("last", [[], [fl.ConvertBoundingBoxFormat("cxcywh"), fl.RecordGeometry()]])
def test_instances_and_keypoints_are_drawn_where_they_are(show, last):
    masks = np.zeros((2, SIDE, SIDE), bool)
    masks[0, :8, :8] = masks[1, :8, 8:12] = True
    eyes = [[0.75, 0.75, 2], [0.25, 0.75, 2], [0.5, 0.5, 0]]
    data = fl.from_arrays(
        [np.zeros((SIDE, SIDE), np.uint8)],
        masks=[masks],
        keypoints=[[eyes, np.zeros((3, 3))]],
        kinds={"keypoints": "keypoints(0-1)"},
    )
    _, (stored, *_, flipped) = show(data, fl.RandomHorizontalFlip(1), last)
    assert np.array_equal(flipped[:20, ::-1], stored[:20])
    assert np.array_equal(stored[:20].any(2), masks.any(0)[:20])
    assert stored[0, 0].tolist() != stored[0, 9].tolist()
    for tile in stored, flipped:  # The left eye is on the right in both.
        assert tile[24, 24].tolist() == [0, 255, 0] and tile[24, 8].tolist() == [255, 0, 0]


@pytest.mark.parametrize("last", [fl.PadToLargest(64), fl.AsLists()], ids=str)
def test_a_detection_pipeline_is_shown_up_to_its_batching(show, last):
    boxes = [[[0.1, 0.1, 0.6, 0.9]]] * 2
    data = fl.from_arrays([noise(20, 30), noise(40, 9)], boxes=boxes, text=["a", "b"])
    steps = fl.DropCaption(0.5), fl.Mosaic(16), fl.SanitizeBoundingBoxes()
    result, tiles = show(data, steps, last, indices=[0, 1])
    assert result["columns"] == ["stored", *map(str, steps)] and tiles[-1].std() > 20


def test_a_mosaic_takes_images_from_the_whole_dataset(show):
    data = fl.from_arrays([np.full((8, 8), shade, np.uint8) for shade in range(100)])
    _, (_, mosaic) = show(data, fl.Mosaic(SIDE // 2), indices=[2])
    assert 2 in mosaic and len(np.unique(mosaic)) == 5  # With the canvas.


def test_boxes_show_their_class_names_in_any_format(show):
    def tile(name, *steps):
        boxes = {"boxes": [[[0.1, 0, 0.9, 1]]], "box_labels": [[1]]}
        data = fl.from_arrays([noise(SIDE, SIDE)], classes=["a", name], **boxes)
        return show(data, fl.Decode(), steps)[1][-1]

    assert np.array_equal(tile("owl"), tile("owl", fl.ConvertBoundingBoxFormat("xywh")))
    assert not np.array_equal(tile("owl"), tile("elk"))


@pytest.mark.parametrize(
    "text",
    ["A cat.", "word " * 100_000, "猫" * 500, "قطة", "a\x1b[31m\0\nb\udcff", "e" + "\u0301" * 9999],
    ids=range(6),
)
def test_captions_are_shown_as_text(text, tmp_path):
    data = fl.from_arrays([noise(8, 8)], text=[text])
    result = preview(data, fl.Pipeline(), sheet := tmp_path / "sheet.png")
    assert result["rows"][0]["text"] == text
    below = np.asarray(Image.open(sheet))[38 + 160 + 18 :]
    assert 16 <= len(below) <= 4 * 16 + 6 and below.min() < 150
    assert all(font_for(line).getlength(line) <= 160 for line in wrapped(text, 160, 4))


def test_text_is_wrapped_between_words():
    words = "a small grey cat asleep on a warm stone wall"
    assert " ".join(lines := wrapped(words, 100, 4)) == words and len(lines) > 1
    assert wrapped(words, 100, 2)[1].endswith("…")


@pytest.mark.parametrize("stack", [None, "channels"])
def test_views_show_the_first_ones_steps_and_then_all(show, stack):
    views = fl.Views(2, fl.Decode(), CROP, stack=stack)
    result, (_, cropped, first, second) = show(DATA, views)
    assert result["columns"][2:] == ["Views, view 1", "Views, view 2"]
    assert np.array_equal(cropped, first) and not np.array_equal(first, second)


def test_functions_of_files_and_steps_over_the_batch(show):
    opened = fl.Map(lambda file: Image.open(io.BytesIO(file)))
    result, (_, plain, mixed) = show(DATA, fl.Map(bytes), opened, CROP, fl.MixUp(9), indices=[0, 1])
    assert result["columns"][0] == str(opened) and abs(plain - mixed).mean() > 5
    assert len(show(DATA, fl.Map(bytes), fl.Decode(), fl.OneHot(), indices=[0, 1])[1]) == 2


def test_labels_in_words():
    names = ["cat", "dog", "owl", "rat", "elk"]
    assert label_lines(np.int64(1), names) == ["dog"] and label_lines(-1, names) == ["-1"]
    assert label_lines([0.02, 0.3, 0.02, 0.64, 0.02], names) == ["0.64 rat", "0.30 dog"]
    assert label_lines([1.0, 1, 1, 0, 1], names) == ["cat", "dog", "and 2 more"]
    assert label_lines([2.5, -1], names) == ["[ 2.5 -1. ]"]


def test_refusals(show, tmp_path):
    with pytest.raises(OutOfRangeError):
        show(DATA, fl.Decode(), indices=[4])
    with pytest.raises(fl.SpecError, match="Decode"):
        show(DATA, CROP)
    with pytest.raises(ArgumentError, match=r"\.png"):
        preview(DATA, fl.recipes.imagenet(), tmp_path / "sheet.txt")


def test_the_command(tmp_path):
    root, out = tmp_path / "data", tmp_path / "sheet.jpg"
    for name, file in zip(["a/0", "a/1", "[b]/2"], jpegs(3), strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.jpg").write_bytes(file)
    done = CliRunner().invoke(
        app, ["preview", str(root), "--pipeline", "deit-train", "--out", str(out), "--json"]
    )
    result = json.loads(done.stdout)
    assert sorted(row["label"] for row in result["rows"]) == ["[b]", "a", "a"]
    assert Image.open(out).width == 6 + 166 * len(fl.recipes.deit())

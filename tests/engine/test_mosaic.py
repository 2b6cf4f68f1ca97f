"""Mosaic, against a canvas that is put together by hand from Pillow's pixels."""

import numpy as np
import pytest
from chunking import in_slices, loader_of, outcome
from detections import BAD_FILES, COUNT, FILES, ODD_FILES, PIXELS, boxes_of, detections
from pictures import encoded, noise, pngs_with_16_bits
from PIL import Image

import feedline as fl
from feedline.engine import chunk_size

SIZE = 48
MOSAIC = [fl.Decode(), fl.Mosaic(SIZE)]
LATER = [fl.RandomResizedCrop(20, (0.05, 0.6)), fl.RandomHorizontalFlip(), fl.ColorJitter(0.4)]


def whole(data, *steps, **options):
    return fl.Loader(data, steps, batch_size=len(data), **options).peek()


def layout_of(mask):
    """The meeting point and the four indices, from a mask in which each image holds its index."""
    for y, x in np.argwhere((mask[:-1, :-1] != 255) & (mask[:-1, :-1] != mask[1:, 1:])) + 1:
        four = mask[y - 1 : y + 1, x - 1 : x + 1].ravel()
        if len(set(four.tolist()) - {255}) == 4:
            return y, x, four.tolist()
    return None


def test_against_a_canvas_made_by_hand():
    batch, checked = whole(detections(ODD_FILES, "mask", "masks", "keypoints"), MOSAIC), 0
    assert batch["image_id"].tolist() == list(range(100, 100 + COUNT))
    for row in range(COUNT):
        if not (layout := layout_of(batch["mask"][row])):
            continue  # It has one image twice.
        y, x, indices = layout
        assert indices[0] == row and min(y, x) >= SIZE / 2 and max(y, x) < 3 * SIZE / 2
        canvas, labels, boxes = Image.new("RGB", (2 * SIZE,) * 2, (114,) * 3), [], []
        for corner, index in enumerate(indices):
            stored = np.array(PIXELS[index].shape[:2])
            height, width = sides = np.ceil(stored * SIZE / stored.max()).astype(int).tolist()
            top, left = y - height * (corner < 2), x - width * (corner % 2 == 0)
            canvas.paste(Image.fromarray(PIXELS[index]).resize((width, height), 2), (left, top))
            for k, box in enumerate(boxes_of(index)):
                moved = (box * np.tile(sides / stored, 2) + [top, left] * 2).clip(0, 2 * SIZE)
                if (moved[2:] > moved[:2]).all():
                    labels, boxes = [*labels, 10 * index + k], [*boxes, moved]
        assert np.abs(batch["image"][row] - np.asarray(canvas, int)).max() <= 1
        valid = batch["boxes_valid"][row]
        assert batch["box_labels"][row][valid].tolist() == labels
        assert np.allclose(
            batch["boxes"][row][valid] * 2 * SIZE, np.reshape(boxes, (-1, 4)), atol=1e-3
        )
        for mask, points, box in zip(
            batch["masks"][row], batch["keypoints"][row], boxes, strict=False
        ):
            if mask.any():
                inside = np.argwhere(mask)
                assert np.abs(np.r_[inside.min(0), inside.max(0) + 1] - box).max() <= 1
            if points[0, 2] and 0 < box.min() <= box.max() < 2 * SIZE:
                assert np.allclose(points[0, 1::-1] * 2 * SIZE, (box[:2] + box[2:]) / 2, atol=1e-3)
        checked += 1
    assert checked > COUNT / 2


@pytest.mark.parametrize(
    "before", [[], [fl.RandomVerticalFlip(), fl.GaussianBlur(3), fl.Standardize()]]
)
def test_only_the_needed_parts_give_the_same_bits(before, native_jobs):
    steps = fl.Decode(), before, fl.Mosaic(SIZE, 0.7), LATER[:2]
    expected = outcome(loader_of(detections(), fl.Pipeline(steps, optimise=False)))
    assert outcome(loader_of(detections(), steps, threads=2)) == expected and native_jobs
    identity = fl.Map(lambda image: image)
    for place in 1, 3:
        with_map = *steps[:place], identity, *steps[place:]
        assert outcome(loader_of(detections(), with_map)) == expected


@pytest.mark.parametrize("targets", [(), ("mask", "masks")], ids=["boxes", "masks"])
@pytest.mark.parametrize("last", ["keep", "drop"])
def test_threads_caches_and_bad_samples(targets, last):
    data, pipeline = detections(ODD_FILES | BAD_FILES, *targets), [MOSAIC, LATER]
    options = {"on_error": "skip", "last": last, "epochs": 2}
    expected = in_slices(data, pipeline, **options)
    assert not isinstance(expected[0][-1], str)
    for other in {"threads": 3}, {"cache": "after-1"}:
        assert outcome(loader_of(data, pipeline, **options | other)) == expected


def test_tiles_that_do_not_fit_one_read(tmp_path, monkeypatch):
    for index, file in enumerate(FILES):
        (tmp_path / f"{index}.jpg").write_bytes(file)
    expected = outcome(loader_of(fl.open(tmp_path), [MOSAIC, LATER], epochs=1))
    for budget in 3000, 30000:
        monkeypatch.setattr(chunk_size.ChunkSize, "arena_bytes", lambda *_, room=budget: room)
        assert outcome(loader_of(fl.open(tmp_path), [MOSAIC, LATER], epochs=1)) == expected


def test_a_bad_partner_is_named_or_replaced():
    data, good = detections(BAD_FILES, "mask"), sorted(set(range(COUNT)) - set(BAD_FILES))
    with pytest.warns(fl.DataWarning) as said:
        (batch,) = fl.Loader(data, MOSAIC, batch_size=COUNT, on_error="skip")
    assert batch["index"].tolist() == good and set(np.unique(batch["mask"])) <= {*good, 255}
    assert sorted(str(one.message).split()[2] for one in said) == ["4", "9"]
    assert all(len(np.unique(mask)) > 2 for mask in batch["mask"])
    with pytest.raises(fl.SampleError, match=r"sample [49] "):
        list(fl.Loader(data[:5], MOSAIC, batch_size=2, steps_per_epoch=2))


def test_partners_change_with_the_epoch_and_come_from_all_that_is_trained_on():
    data = detections((), "mask")
    loader = fl.Loader(data, MOSAIC, batch_size=COUNT, epochs=2, shard=(0, 2))
    first, second = (batch["mask"] for batch in loader)
    assert len(np.unique(first)) > 18 and not np.array_equal(first, second)
    assert not np.array_equal(*(whole(data, MOSAIC, seed=seed)["mask"] for seed in (0, 1)))
    assert set(np.unique(whole(data, MOSAIC, order=[1, 5, 7])["mask"])) == {1, 5, 7, 255}


def test_it_ends_with_the_given_epoch_and_later_steps_go_on():
    steps = fl.Decode(), fl.Mosaic(SIZE, until_epoch=2), fl.CenterCrop(SIZE)
    batches = list(fl.Loader(detections((), "mask"), steps, batch_size=COUNT, epochs=3))
    alone = [sum(len(set(m.ravel()) - {255}) == 1 for m in batch["mask"]) for batch in batches]
    assert max(alone[:2]) < 5 and alone[2] == COUNT
    for index, mask in enumerate(batches[2]["mask"]):
        inside, stored = np.argwhere(mask == index), np.array(PIXELS[index].shape[:2])
        sides = np.ceil(stored * SIZE / stored.max())
        assert np.array_equal(inside.min(0), (SIZE - sides) // 2) and len(inside) == sides.prod()


def test_the_probability():
    data = detections().select(np.arange(400) % COUNT)
    sizes = whole(data, fl.Decode(), fl.Mosaic(8, 0.25), fl.PadToLargest())["image_size"]
    assert set(sizes.ravel()) == {8, 16} and 70 < (sizes[:, 0] == 16).sum() < 130


def test_views_16_bits_and_a_larger_image():
    views = whole(detections(), MOSAIC, fl.Views([[], [fl.RandomHorizontalFlip(1)]]))["image"]
    assert np.array_equal(views[0], views[1][:, :, ::-1])
    deep = whole(
        fl.from_arrays(pngs_with_16_bits(6, 2)), fl.Decode(), fl.Mosaic(36), fl.Rescale(0, 255)
    )
    assert (np.abs(deep["image"] - deep["image"].round()) > 0.1).any()
    low = [noise(12, 16, seed=n) for n in range(5)]
    data = fl.from_arrays(
        low, high=[a.repeat(2, 0).repeat(2, 1) for a in low], kinds={"high": "image"}
    )
    batch = whole(data, fl.Mosaic(16), fl.RandomCrop(20))
    assert np.array_equal(batch["high"], batch["image"].repeat(2, 1).repeat(2, 2))


def test_the_default_fill_is_grey_in_any_range():
    floats = whole(detections(), fl.Decode(), fl.Rescale(0, 1), fl.Mosaic(SIZE))["image"]
    assert np.abs(floats * 255 - whole(detections(), MOSAIC)["image"]).max() < 1.5


def test_the_visible_share_counts_what_the_canvas_cut_off():
    strict = fl.SanitizeBoundingBoxes(min_visibility=0.99)
    batch = whole(detections(), MOSAIC, strict)
    boxes = batch["boxes"][batch["boxes_valid"]]
    assert 0 < len(boxes) < whole(detections(), MOSAIC)["boxes_valid"].sum()
    assert (boxes > 0).mean() > 0.99 and (boxes < 1).mean() > 0.99


def test_recorded_geometry_is_that_of_the_first_image():
    batch = whole(
        detections(),
        MOSAIC,
        fl.RandomHorizontalFlip(),
        fl.RecordGeometry(),
        fl.ConvertBoundingBoxFormat("xyxy"),
    )
    back, compared = fl.to_original(batch["boxes"], batch), 0
    for row in range(COUNT):
        assert tuple(batch["original_size"][row]) == PIXELS[row].shape[:2]
        box = batch["boxes"][row, 0]
        if (
            row % 3
            and batch["box_labels"][row, 0] == 10 * row
            and box.min() > 0
            and box.max() < 2 * SIZE
        ):
            assert np.allclose(back[row, 0], boxes_of(row)[0][[1, 0, 3, 2]], atol=1e-2)
            compared += 1
    assert compared > 3


def test_refusals(tmp_path):
    with pytest.raises(ValueError, match="cannot run on one image"):
        fl.Pipeline(MOSAIC)(FILES[0])
    with pytest.raises(ValueError, match=r"Mosaic.*which is random"):
        fl.prepare(detections(), fl.Pipeline(MOSAIC), to=tmp_path / "store", after=2)
    with pytest.raises(ValueError, match=r"Mosaic\(p=\)"):
        fl.RandomApply([fl.Mosaic()])
    for steps in [fl.Mosaic(), fl.Mosaic()], [fl.Views(2, fl.Mosaic())], [fl.Views(2), fl.Mosaic()]:
        with pytest.raises(ValueError, match="one Mosaic"):
            fl.Pipeline(fl.Decode(), steps)


def test_mixup_joins_objects_without_labels():
    data, steps = detections((), "masks", "keypoints")[1:3], [fl.Decode(), fl.Resize((20, 20))]
    plain = whole(data, steps, fl.AsLists())
    mixed = whole(data, steps, fl.MixUp(32), fl.AsLists())
    assert np.abs(sum(mixed["image"], 0.0) - sum(plain["image"], 0.0)).max() <= 1
    assert not np.array_equal(mixed["image"][0], plain["image"][0])
    for own, other in (0, 1), (1, 0):
        for name in "boxes", "labels", "masks", "keypoints":
            both = [plain["targets"][row][name] for row in (own, other)]
            assert np.array_equal(mixed["targets"][own][name], np.concatenate(both))


@pytest.mark.filterwarnings("ignore:.*(skip|bad)")
def test_a_substitute_gets_other_partners_for_its_bad_ones_too():
    data = fl.from_arrays([encoded(np.full((8, 8, 3), 7, np.uint8), "PNG"), b"junk", b"junk"])
    options = {"batch_size": 3, "last": "drop", "on_error": "skip", "max_errors": 2, "epochs": 3}
    for batch in fl.Loader(data, [fl.Decode(), fl.Mosaic(8)], **options):
        assert batch["index"].tolist() == [0, 0, 0]
        assert set(np.unique(batch["image"])) <= {7, 114}

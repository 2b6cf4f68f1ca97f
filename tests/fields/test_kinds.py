"""The schema, and what each kind does through steps."""

import io

import albumentations as A
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import encoded, noise, tiff, to_pil

import feedline as fl
from feedline.fields import schema
from feedline.fields.field import ObjectField
from feedline.ops.geometry import Mirror

IMAGES = np.stack([noise(16, 20, seed=n) for n in range(4)])
BOX = [[0.1, 0.1, 0.5, 0.5]]


def peek(data, *steps, **options):
    return fl.Loader(data, fl.Pipeline(steps), batch_size=len(data), **options).peek()


def kinds_of(data):
    return {name: field.kind for name, field in data.schema.items()}


def test_names_and_values_imply_kinds_and_views_of_a_dataset_keep_them():
    columns = {"mask": IMAGES[..., 0], "boxes": [BOX] * 4, "iscrowd": [[0]] * 4}
    columns |= {"caption": list("abcd"), "weight": np.ones(4), "depth": IMAGES[..., 1]}
    data = fl.from_arrays(IMAGES, [0, 1, 0, 1], kinds={"depth": "map"}, **columns)
    expected = {"image": "image", "label": "label", "mask": "mask", "boxes": "boxes"}
    expected |= {"iscrowd": "per_object", "caption": "text", "weight": "value", "depth": "map"}
    for same in data, data[1:], data + data, data.with_label_offset(1), data.split(0.5)[0]:
        assert kinds_of(same) == expected
    assert data.schema.has_dense_targets
    assert not fl.from_arrays(IMAGES, boxes=[BOX] * 4).schema.has_dense_targets
    with pytest.raises(fl.errors.ArgumentError, match="only one has a depth"):
        data + fl.from_arrays(IMAGES, [0] * 4, mask=IMAGES[..., 0])
    with pytest.raises(fl.errors.ArgumentError, match="'map' in one and 'mask' in the other"):
        data + fl.from_arrays(IMAGES, [0] * 4, kinds={"depth": "mask"}, **columns)


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"x": "picture"}, "the kind of 'x' must be one of"),
        ({"z": "map"}, "kinds= names 'z'"),
        ({"image": "mask"}, "always has the kind"),
        ({"x": "per_object"}, 'no field has the kind "boxes"'),
        ({"x": "boxes", "y": "boxes"}, "one field of boxes"),
        (["x"], "takes a dict"),
    ],
)
def test_wrong_kinds_are_refused(kinds, message):
    with pytest.raises(fl.errors.ArgumentError, match=message):
        fl.from_arrays(IMAGES, x=[BOX] * 4, y=[BOX] * 4, kinds=kinds)
    with pytest.raises(fl.errors.ArgumentError, match=message):
        fl.from_sequence([{"image": IMAGES[0], "x": BOX, "y": BOX}], kinds=kinds)


@pytest.mark.parametrize(
    ("item", "name", "kind"),
    [
        ({"image": IMAGES[0], "bboxes": BOX}, "bboxes", "boxes"),
        ((IMAGES[0], IMAGES[1]), "label", "image"),
        ((IMAGES[0], to_pil(IMAGES[1])), "label", "image"),
        ((IMAGES[0], to_pil(IMAGES[1][..., :1])), "label", "mask"),
        ((encoded(IMAGES[0]), IMAGES[1][..., 0]), "label", "mask"),
        ({"image": IMAGES[0], "depth": np.ones((16, 20))}, "depth", "map"),
        ({"image": IMAGES[0], "high": noise(32, 40)}, "high", "image"),
        ({"image": IMAGES[0], "right": encoded(IMAGES[1])}, "right", "image"),
        ({"image": IMAGES[0], "landmarks": np.ones((17, 3))}, "landmarks", "keypoints"),
        ({"image": IMAGES[0], "gt_masks": np.ones((5, 16, 20), bool)}, "gt_masks", "instances"),
        ({"image": IMAGES[0], "polygons": [[1, 2, 3]]}, "polygons", "value"),
        ({"image": IMAGES[0], "objects": {"bbox": BOX}}, "objects", "value"),
    ],
)
def test_geometry_without_a_kind_is_refused_where_pixels_move(item, name, kind):
    data, flip = fl.from_sequence([item]), fl.RandomHorizontalFlip(1)
    assert name in peek(data, fl.Decode(), fl.ColorJitter(0.5), fl.Rescale(0, 1))
    with pytest.raises(fl.SpecError, match=f'kinds={{"{name}": "{kind}"}}'):
        fl.Loader(data, fl.Pipeline(fl.Decode(), fl.Views(2, flip)), batch_size=1)
    for stated in {kind.replace("keypoints", "keypoints()"), "value"}:
        assert name in peek(fl.from_sequence([item], kinds={name: stated}), fl.Decode(), flip)


def test_ordinary_values_are_not_taken_for_geometry():
    columns = {"embedding": np.ones((4, 77, 768)), "pose": np.ones((4, 4, 5))}
    data = fl.from_arrays(IMAGES, inbox=[[1, 2]] * 4, box=list("abcd"), **columns)
    assert peek(data, fl.RandomCrop(8))["embedding"].shape == (4, 77, 768)


@pytest.mark.parametrize(
    "step",
    [
        fl.RandomResizedCrop(24),
        fl.Resize((7, 9)),
        fl.RandomRotation(40, "bilinear"),
        fl.RandomCrop(18, padding=3),
        fl.Resize((30, 31), convention="tf"),
        fl.RandAugment(4),
        fl.CutMix(),
    ],
    ids=str,
)
def test_a_map_keeps_its_values_bit_for_bit(step):
    values = np.float32([0, np.nan, np.inf, -np.inf, 1e-30, -3.25, 1e30, 0.1])
    places = IMAGES[..., 0] % 8
    data = fl.from_arrays(IMAGES, mask=places, depth=values[places], kinds={"depth": "map"})
    batch = peek(data, step)
    assert batch["depth"].dtype == np.float32
    assert np.array_equal(batch["depth"], values[batch["mask"]], equal_nan=True)


def test_a_map_is_read_from_files_unscaled_and_does_not_take_the_fill_of_masks():
    depth, npy = IMAGES[0, ..., 0].astype(np.uint16) * 200, io.BytesIO()
    np.save(npy, depth)
    pad = fl.Pipeline(fl.Pad(1, {"mask": -1}))
    for stored in encoded(depth[..., None], "PNG"), tiff(depth.astype("f4")), npy.getvalue():
        sample = pad(IMAGES[0], mask=depth, depth=stored, kinds={"depth": "map"})
        assert np.array_equal(sample["depth"], np.pad(depth, 1))
        assert np.array_equal(sample["mask"], np.pad(depth.astype(int), 1, constant_values=-1))


def test_dense_fields_may_be_paths(tmp_path):
    (path := tmp_path / "grey.png").write_bytes(encoded(IMAGES[0, ..., :1], "PNG"))
    kinds = {"cut": "mask", "depth": "map", "grey": "image"}
    batch = peek(
        fl.from_sequence([dict.fromkeys(["image", *kinds], path)], kinds=kinds), fl.Decode(1)
    )
    for name in kinds:
        assert np.array_equal(batch[name].squeeze(), IMAGES[0, ..., 0])
    with pytest.raises(fl.errors.NotFoundError, match="for mask="):
        fl.from_arrays(IMAGES[:1], mask=[tmp_path / "none.png"])


def objects(counts):
    """Each box lies on a block of the mask whose value is its `number`."""
    cells = np.array([[y, x, y + 1, x + 1] for y in range(4) for x in range(4)]) / 4
    mask = np.arange(1, 17).reshape(4, 4).repeat(4, 0).repeat(5, 1)
    picks = [np.random.default_rng(n).permutation(16)[:count] for n, count in enumerate(counts)]
    return fl.from_arrays(
        IMAGES,
        mask=[mask] * 4,
        found=[cells[own].tolist() for own in picks],
        number=[(own + 1).tolist() for own in picks],
        centre=[(cells[own][:, :2] + 1 / 8).tolist() for own in picks],
        word=[[f"n{k + 1}" for k in own] for own in picks],
        kinds={"found": "boxes"} | dict.fromkeys(["number", "centre", "word"], "per_object"),
    )


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 9), min_size=4, max_size=4).filter(any),
    st.sampled_from(
        [
            fl.RandomHorizontalFlip(),
            fl.Map(lambda sample: {}, input="sample"),
            fl.Map(
                A.Compose([A.RandomCrop(9, 9)], bbox_params=A.BboxParams("albumentations")),
                input="sample",
            ),
            fl.CutMix(),
        ]
    ),
    st.integers(0, 99),
)
def test_values_stay_in_step_with_their_boxes(counts, step, seed):
    data = objects(counts)
    steps = fl.Pipeline(fl.RandomCrop(12), step)
    batch = fl.Loader(data, steps, batch_size=5, last="pad", seed=seed).peek()
    valid = batch["found_valid"]
    assert batch["number"].shape == batch["word"].shape == valid.shape
    assert not valid[4].any() and not batch["number"][4].any()
    for row, place in np.argwhere(valid):
        top, left, bottom, right = np.rint(batch["found"][row, place] * len(batch["mask"][0]))
        number = batch["number"][row, place]
        if not isinstance(step, fl.CutMix):  # It may paste over a part of a box.
            assert (
                batch["mask"][row, int(top) : int(bottom), int(left) : int(right)] == number
            ).all()
        assert batch["word"][row, place] == f"n{number}"
        assert (batch["centre"][row, place] * 4 - 0.5).tolist() == list(divmod(number - 1, 4))


def test_objects_are_padded_to_the_most_in_each_batch():
    first, second = fl.Loader(objects([3, 1, 0, 0]), fl.Views(2), batch_size=2)
    assert [view.shape for view in first["centre"]] == [(2, 3, 2)] * 2
    assert second["number"][0].shape == (2, 0) and second["number"][0].dtype == np.int64


def test_the_name_of_the_validity_is_taken():
    with pytest.raises(fl.errors.ArgumentError, match="fills in 'boxes_valid'"):
        fl.from_arrays(IMAGES, boxes=[BOX] * 4, boxes_valid=[[True]] * 4)


def test_a_wrong_count_of_values_is_refused():
    data = fl.from_arrays(IMAGES, boxes=[BOX] * 4, iscrowd=[[0], [0, 1], [0], [0]])
    with pytest.raises(fl.SampleError, match=r"sample 1 .*1 boxes and 2 iscrowd"):
        peek(data)
    drop = fl.Map(lambda sample: {"found": sample["found"][:1]}, input="sample")
    with pytest.raises(fl.SpecError, match="1 found and 3 number"):
        peek(objects([3] * 4), drop)


def test_a_function_adds_fields_of_any_kind():
    def add(sample):
        image = sample["image"]
        return {"low": image[::2, ::2], "weight": image[..., 0] / 2, "mask": image[..., 1]}

    data, crop = fl.from_arrays(IMAGES, [0, 1, 0, 1]), fl.RandomCrop(4)
    adding = fl.Map(add, input="sample", kinds={"low": "image", "weight": "map"})
    batch = peek(data, adding, crop, fl.CutMix(num_classes=2))
    assert np.array_equal(batch["low"], batch["image"][:, ::2, ::2])
    assert np.array_equal(batch["weight"], batch["image"][..., 0] / 2)
    assert np.array_equal(batch["mask"], batch["image"][..., 1])
    with pytest.raises(fl.SpecError, match=r'kinds={"low": "image", "weight": "map"} to the Map'):
        peek(data, fl.Map(add, input="sample"), crop)
    with pytest.raises(fl.SpecError, match="CutMix takes maps"):
        peek(data, adding, fl.MixUp(num_classes=2))


def test_a_function_can_give_a_field_its_kind():
    def to_shares(sample):
        return {"bboxes": sample["bboxes"] / ([16, 20] * 2)}

    data = fl.from_arrays(IMAGES, bboxes=np.array([[[0, 0, 8, 5]]] * 4))
    convert = fl.Map(to_shares, input="sample", kinds={"bboxes": "boxes"})
    assert (
        peek(data, convert, fl.RandomHorizontalFlip(1))["bboxes"].tolist()
        == [[[0, 0.75, 0.5, 1]]] * 4
    )


def test_a_usual_name_can_be_a_plain_value():
    data = fl.from_arrays(IMAGES, [0, 1, 0, 1], mask=np.ones((4, 7)), kinds={"mask": "value"})
    assert peek(data, fl.RandomCrop(8), fl.MixUp(num_classes=2))["mask"].shape == (4, 7)


def test_a_label_of_any_name_is_mixed_and_a_mask_called_label_is_not():
    data = fl.from_arrays(
        IMAGES, IMAGES[..., 0], pet=["a", "b", "a", "b"], kinds={"label": "mask", "pet": "label"}
    )
    batch = peek(data, fl.CutMix())
    assert np.array_equal(batch["label"], batch["image"][..., 0])
    assert batch["pet"].shape == (4, 2) and 0 < batch["pet"][0, 1] < 1


def test_text_and_ragged_values_are_lists_in_every_batch():
    items = [{"image": IMAGES[0], "text": "a cat", "tokens": [1] * n} for n in (2, 2, 3)]
    first, last = fl.Loader(fl.from_sequence(items), batch_size=2, last="pad", threads=1)
    assert (first["text"], last["text"]) == (["a cat"] * 2, ["a cat", ""])
    assert (first["tokens"], last["tokens"]) == ([[1, 1]] * 2, [[1, 1, 1], []])


def test_a_new_kind_takes_one_class_and_one_line(monkeypatch, tmp_path):
    class Columns(ObjectField):
        kind = "columns"

        def moved(self, rows, moves, errors):
            for op, _, _ in moves:
                if isinstance(op, Mirror):
                    rows = np.where(np.reshape(op.when, (-1, 1)), 1 - rows, rows)
            return rows

    monkeypatch.setitem(schema.KINDS, "columns", Columns)
    data = fl.from_arrays(IMAGES, boxes=[BOX] * 4, x=np.full((4, 1), 0.1), kinds={"x": "columns"})
    batch = peek(fl.prepare(data, to=tmp_path / "store"), fl.RandomHorizontalFlip(1))
    assert np.allclose(batch["x"], batch["boxes"][..., 3])

"""Record formats under the loader."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from record_files import (
    SHARD_WRITERS,
    as_columns,
    labelled,
    picture,
    write,
    write_array_record,
    write_tfrecord,
)

import feedline as fl
from feedline.errors import DataWarning, SampleError

DECODE = fl.Pipeline(fl.Decode())


@pytest.mark.parametrize("format", SHARD_WRITERS)
def test_every_format_gives_the_batches_of_the_same_files(tmp_path, format):
    samples = labelled(20)
    SHARD_WRITERS[format](tmp_path / "0", samples[:9])
    SHARD_WRITERS[format](tmp_path / "1", samples[9:])
    options = {"batch_size": 8, "shuffle": True, "threads": 3}
    pipeline = fl.Pipeline(fl.Decode(), fl.RandomResizedCrop(8))
    np.testing.assert_equal(
        list(fl.Loader(fl.open(tmp_path), pipeline, **options)),
        list(fl.Loader(fl.from_arrays(**as_columns(samples)), pipeline, **options)),
    )


@pytest.mark.filterwarnings("ignore:.*skip")
@pytest.mark.parametrize("format", SHARD_WRITERS)
def test_an_empty_image_keeps_the_ranks_in_step(tmp_path, format):
    samples = labelled(16)
    samples[5]["image"] = b""
    data = fl.open(SHARD_WRITERS[format](tmp_path / "a", samples))
    with pytest.raises(SampleError, match=r"sample 5 .*/a, record 5.*empty"):
        list(fl.Loader(data, DECODE, batch_size=4))
    for last, seen in {"drop": 16, "pad": 15}.items():
        options = {"batch_size": 4, "on_error": "skip", "last": last}
        ranks = [list(fl.Loader(data, DECODE, shard=(rank, 2), **options)) for rank in range(2)]
        assert [[len(batch["image"]) for batch in rank] for rank in ranks] == [[4, 4], [4, 4]]
        kept = [b["label"][b.get("valid", slice(None))] for rank in ranks for b in rank]
        labels = np.concatenate(kept)
        assert len(labels) == seen and set(labels) == set(range(16)) - {5}


@pytest.mark.filterwarnings("ignore:.*skip")
def test_a_damaged_record_is_skipped(tmp_path):
    content = bytearray(write_tfrecord(tmp_path / "a", labelled(6)).read_bytes())
    content[content.index(picture(2)) + 300] ^= 1
    loader = fl.Loader(
        fl.open(write(tmp_path / "a", content)), DECODE, batch_size=6, on_error="skip"
    )
    assert [batch["label"].tolist() for batch in loader] == [[0, 1, 3, 4, 5]]


def test_records_stored_by_class_are_shuffled_globally(tmp_path):
    samples = [{"image": b"\0", "label": i // 1000} for i in range(20_000)]
    data = fl.open(write_tfrecord(tmp_path / "a", samples), shape=(1, 1))
    with fl.Loader(data, DECODE, batch_size=256, shuffle=True) as loader:
        assert len(set(loader.peek()["label"])) == 20


def test_boxes_and_masks_follow_the_image(tmp_path):
    mask = np.arange(12 * 16, dtype=np.uint8).reshape(12, 16)
    Image.fromarray(mask).save(encoded := io.BytesIO(), "PNG")
    corners = {"ymin": 0.0, "xmin": 0.125, "ymax": 0.5, "xmax": 0.25, "label": 3}
    plain = {"image/encoded": picture(0), "label/segmentation/encoded": encoded.getvalue()}
    boxed = plain | {f"label/object/bbox/{name}": value for name, value in corners.items()}
    data = fl.open(write_tfrecord(tmp_path / "a", [boxed, plain]))
    (batch,) = fl.Loader(data, fl.Pipeline(fl.Decode(), fl.RandomHorizontalFlip(1)), batch_size=2)
    np.testing.assert_array_equal(batch["mask"], [mask[:, ::-1]] * 2)
    assert batch["boxes"][0].tolist() == [[0.0, 0.75, 0.5, 0.875]]
    assert batch["box_labels"][0].tolist() == [3]


def test_base64_pixels_through_a_map(shared):
    def unpack(sample):
        pixels = np.frombuffer(base64.urlsafe_b64decode(sample["image"]), np.uint8)
        return {"image": pixels.reshape(sample["image_height"], -1, 3)}

    with pytest.warns(DataWarning, match="Map"):
        data = fl.open(shared / "tfrecord_found/tfrecorder_gzip", extra="image_height")
    batches = list(fl.Loader(data, fl.Pipeline(fl.Map(unpack, input="sample")), batch_size=1))
    assert [batch["image"].shape for batch in batches] == [(1, 600, 800, 3), (1, 213, 320, 3)]


def test_array_records_in_large_groups_are_read_with_a_warning(tmp_path):
    with pytest.warns(DataWarning, match="group_size:64"):
        data = fl.open(write_array_record(tmp_path / "a", labelled(20), "group_size:64"))
    assert list(data) == labelled(20)

import io

import numpy as np
import pytest
from pictures import encoded, from_pil, photo, to_pil
from PIL import Image

import feedline as fl


def test_it_shrinks_and_re_encodes_as_pillow_does(tmp_path):
    images = [photo(60, 90), photo(90, 31, 1), photo(20, 30)]
    masks = [(image[..., 0] // 64).astype(np.int64) * 100 for image in images]
    boxes = [[[0.25, 0.5, 0.75, 1]]] * 3
    data = fl.from_arrays([encoded(image, "PNG") for image in images], mask=masks, boxes=boxes)
    store = fl.prepare(data, to=tmp_path, longest_side=45, jpeg_quality=70)
    sizes = [(45, 30), (16, 45), (30, 20)]
    for sample, image, mask, size in zip(store, images, masks, sizes, strict=True):
        shrunk = from_pil(to_pil(image).resize(size, Image.BILINEAR))
        assert sample["image"] == encoded(shrunk, quality=70) != encoded(shrunk, quality=71)
        nearest = Image.fromarray(mask.astype(np.int32)).resize(size, Image.NEAREST)
        np.testing.assert_array_equal(sample["mask"], nearest)
        np.testing.assert_array_equal(sample["boxes"], boxes[0])


def test_it_is_named_wherever_the_store_is_described(tmp_path):
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize(20), fl.RandomCrop(16))
    store = fl.prepare(fl.from_arrays([photo(30, 40)]), pipeline, to=tmp_path, jpeg_quality=80)
    assert Image.open(io.BytesIO(store[0]["image"])).size == (26, 20)
    loader = fl.Loader(store[:1] + store, [fl.Decode(), pipeline.split()[1]], batch_size=2)
    assert loader.peek()["image"].shape == (2, 16, 16, 3)
    again = fl.prepare(store, to=tmp_path / "again")
    for text in (loader.explain(), (tmp_path / "feedline-store.json").read_text(), *again.notes):
        assert "LOSSY: re-encoded as JPEG at quality 80" in text


def test_the_exif_turn_is_kept(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = fl.from_arrays([encoded(photo(40, 80), exif=exif)])
    store = fl.prepare(data, to=tmp_path, longest_side=40)
    assert fl.Pipeline(fl.Decode(exif=True))(store[0]["image"]).shape == (40, 20, 3)


def test_floats_are_refused(tmp_path):
    data, pipeline = fl.from_arrays([photo(9, 9)]), fl.Pipeline(fl.Rescale())
    with pytest.raises(fl.FeedlineError, match=r"JPEG holds uint8.*after="):
        fl.prepare(data, pipeline, to=tmp_path / "store", jpeg_quality=90)
    assert not list(tmp_path.iterdir())

"""Images and maps of one sample whose sizes do not quite fit each other."""

import numpy as np
import pytest
from pictures import encoded, noise
from PIL import Image

import feedline as fl


def enlarged(array, scale):
    return array.repeat(scale, 0).repeat(scale, 1)


@pytest.mark.parametrize("large_first", [True, False])
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_spare_rows_and_columns_are_dropped(scale, large_first):
    small = [noise(20, 27, seed=seed) for seed in range(4)]
    exact = [enlarged(one, scale) for one in small]
    spare = scale - 1
    large = [
        exact[0],
        np.pad(exact[1], [(0, spare), (0, 0), (0, 0)]),
        np.pad(exact[2], [(0, 1), (0, spare), (0, 0)]),
        exact[3][:-spare, :-1],  # The small one's size was rounded up.
    ]
    names = ["image", "other"][:: 1 if large_first else -1]
    columns = dict(zip(names, (large, small), strict=True))
    data = fl.from_arrays(columns["image"], other=columns["other"], kinds={"other": "image"})
    recipe = fl.recipes.super_resolution(scale, 12 * scale)
    for batch in fl.Loader(data, recipe, batch_size=4, epochs=8):
        for high, low in zip(*(batch[name] for name in names), strict=True):
            assert np.array_equal(high, enlarged(low, scale))
    whole = fl.Loader(data, [fl.AsLists()], batch_size=4).peek()
    assert [one.shape[:2] for one in whole[names[1]]] == [(20, 27)] * 3 + [(19, 26)]


def test_targets_stay_on_their_pixels_when_rows_are_dropped():
    masks = np.zeros((1, 43, 62), bool)
    masks[0, 10:30, 20:50] = True
    data = fl.from_arrays(
        [noise(43, 62)],
        lr=[noise(10, 15)],
        boxes=[[[10 / 43, 20 / 62, 30 / 43, 50 / 62]]],
        masks=[masks],
        mask=[masks[0].astype(np.uint8)],
        kinds={"lr": "image"},
    )
    steps = [fl.RandomHorizontalFlip(1), fl.ConvertBoundingBoxFormat("xyxy"), fl.RecordGeometry()]
    batch = fl.Loader(data, steps, batch_size=1).peek()
    np.testing.assert_allclose(batch["boxes"], [[[10, 10, 40, 30]]], atol=1e-4)
    for found in batch["masks"][0], batch["mask"]:
        assert np.array_equal(found, masks[:, :40, 59::-1])
    assert batch["original_size"].tolist() == [[43, 62]]
    back = fl.to_original(batch["boxes"], batch)
    np.testing.assert_allclose(back, [[[20, 10, 50, 30]]], atol=1e-4)


@pytest.mark.parametrize("size", [(44, 60), (11, 15), (25, 38)])
def test_images_further_from_a_multiple_cannot_be_cropped(size):
    data = fl.from_arrays([noise(*size)], lr=[noise(10, 15)], kinds={"lr": "image"})
    with pytest.raises(fl.SampleError, match="no whole multiple"):
        fl.Loader(data, [fl.RandomCrop(8)], batch_size=1).peek()


@pytest.mark.parametrize("size", [(12, 16), (24, 32), (19, 25), (180, 240)])
def test_a_map_of_another_size_is_scaled_to_its_image(size, tmp_path):
    depth = np.random.default_rng(0).random(size, np.float32)
    scaled = np.asarray(Image.fromarray(depth).resize((120, 90), Image.Resampling.NEAREST))
    files = [encoded(noise(90, 120), "PNG")] * 2
    data = fl.from_arrays(files, depth=[depth, scaled], kinds={"depth": "map"})
    steps = [fl.Decode(), fl.CenterCrop(50), fl.RandomHorizontalFlip(1)]
    for found in fl.Loader(data, steps, batch_size=2).peek()["depth"]:
        assert np.array_equal(found, scaled[20:70, 84:34:-1])
    store = fl.prepare(data, to=tmp_path, longest_side=60)
    assert fl.Loader(store, [fl.Decode()], batch_size=2).peek()["depth"].shape == (2, 45, 60)


@pytest.mark.parametrize("size", [(89, 120), (30, 30), (120, 90)])
def test_a_map_of_another_shape_is_refused(size):
    data = fl.from_arrays([noise(90, 120)], depth=[np.zeros(size)], kinds={"depth": "map"})
    with pytest.raises(fl.SampleError, match="its depth is {}x{}".format(*size)):
        fl.Loader(data, batch_size=1).peek()

"""Normalize gets the scale that it expects, and a batch shares no memory with user code."""

import json
import random

import numpy as np
import pytest
import torch
from pictures import from_pil, noise, to_pil
from torchvision.transforms import v2

import feedline as fl

NORMALIZE = fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD)
PIXELS = np.stack([noise(8, 8, seed=n) for n in range(24)])


def whole(data, steps, field="image", **options):
    batches = list(fl.Loader(data, steps, batch_size=8, **options))
    return np.concatenate([batch[field] for batch in batches])


@pytest.mark.parametrize("cache", [None, "after-1"])
@pytest.mark.parametrize("later", [[NORMALIZE], [fl.Resize(4), fl.Views(2, NORMALIZE)]], ids=str)
def test_a_function_s_floats_of_another_scale_are_refused(cache, later):
    for function in (lambda x: x + 0.0), (lambda x: x / 127.5 - 1.5):
        with pytest.raises(fl.SpecError, match=r"Normalize.*0\.\.1.*Map\(\.\.\., value_range"):
            whole(fl.from_arrays(PIXELS), [fl.Map(function, pure=True), later], cache=cache)


def test_floats_of_a_stated_or_the_expected_scale_are_normalised():
    data = fl.from_arrays(PIXELS)
    right = whole(data, [NORMALIZE])
    for step in fl.Map(lambda x: x + 0.0, value_range=(0, 255)), fl.Map(lambda x: x / 255):
        np.testing.assert_allclose(whole(data, [step, NORMALIZE]), right, atol=1e-5)
    noisy = fl.Map(lambda x, rng: x / 255 + rng.normal(0, 0.3, x.shape), rng=True)
    assert whole(data, [noisy, NORMALIZE]).shape == right.shape


def test_float_data_of_another_scale_is_refused():
    floats = PIXELS.astype(np.float32)
    for step in NORMALIZE, fl.ToDtype("uint8", scale=True):
        for data in fl.from_arrays(floats), fl.from_sequence(floats):
            with pytest.raises(fl.SpecError, match="value_range"):
                fl.Loader(data, [step], batch_size=2)
    own_scale = whole(fl.from_arrays(floats), [fl.Normalize(120, 60)])
    np.testing.assert_allclose(own_scale, (floats - 120) / 60, atol=1e-5)


def test_functions_may_reuse_their_output():
    image, number, batch = np.empty((8, 8, 3), "u1"), np.empty(1), np.empty((8, 8, 8, 3), "u1")
    tensor = torch.empty((3, 8, 8), dtype=torch.uint8)

    def fill(into, values):
        into[...] = values
        return into

    data = fl.from_arrays(PIXELS)
    for step in (
        fl.Map(lambda x: fill(image, x)),
        fl.Map(lambda x: fill(tensor, x), input="torch"),
        fl.Map(lambda s: {"image": fill(image, s["image"])[:]}, input="sample"),
        fl.MapBatch(lambda b: {"image": fill(batch, b["image"])}),
    ):
        assert np.array_equal(whole(data, [step], threads=1), PIXELS)
    count = fl.Map(lambda s: {"n": fill(number, s["index"])}, input="sample")
    assert whole(data, [count], "n", threads=1)[:, 0].tolist() == list(range(24))


def test_ragged_fields_are_the_caller_s_own():
    ragged = [np.arange(n + 1) for n in range(4)]
    nested = [{"tags": [n]} for n in range(4)]
    items = [{"image": PIXELS[n], "ragged": ragged[n], "nested": nested[n]} for n in range(4)]
    for data in fl.from_arrays(PIXELS[:4], ragged=ragged, nested=nested), fl.from_sequence(items):
        columns = {name: data.column(name) for name in data.fields}
        for given in fl.Loader(data, batch_size=4).peek(), columns:
            given["ragged"][2][:] = -1
            given["nested"][2]["tags"].clear()
        data[2]["nested"]["tags"].clear()
        assert data[2]["ragged"].tolist() == [0, 1, 2] and data[2]["nested"] == {"tags": [2]}
        assert data.column("ragged")[2].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32"])
def test_mixing_takes_any_dtype_that_a_function_gives(dtype):
    data = fl.from_arrays(np.uint8([1, 100]).reshape(2, 1, 1, 1), [0, 1], classes=["a", "b"])
    widen = fl.MapBatch(lambda batch: {"image": batch["image"].astype(dtype) * 257})
    batch = fl.Loader(data, [widen, fl.MixUp()], batch_size=2).peek()
    assert batch["image"].dtype == dtype
    np.testing.assert_allclose(batch["image"].ravel(), batch["label"] @ [257, 25700], atol=0.51)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [[3, 0, -4, 0], [-2, 5, 4, -3], [1, -1]], ids=str)
def test_negative_padding_crops_before_the_border_is_made(mode, padding):
    pixels = noise(7, 6)
    right = from_pil(v2.Pad(padding, padding_mode=mode)(to_pil(pixels)))
    assert np.array_equal(fl.Pipeline(fl.Pad(padding, padding_mode=mode))(pixels), right)


class Crops(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, _):
        return fl.Pipeline(fl.RandomCrop(4))(noise(200, 200))


def test_calls_without_a_seed_draw_anew_also_in_torch_s_workers():
    crops = Crops()
    assert len({crops[0].tobytes() for _ in range(8)}) == 8
    random.seed(1)
    first = crops[0]
    random.seed(1)
    assert np.array_equal(crops[0], first)
    loader = torch.utils.data.DataLoader(crops, num_workers=2, multiprocessing_context="fork")
    assert len({crop.numpy().tobytes() for _ in range(2) for crop in loader}) == 16


@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_a_function_that_widens_its_pixels_states_their_scale(dtype):
    def brighter(image):
        return np.clip(image.astype(dtype) + 5, 0, 255)

    data = fl.from_arrays(PIXELS)
    with pytest.raises(fl.errors.StepError, match=r"16-bit.*value_range"):
        whole(data, [fl.Map(brighter)])
    assert np.array_equal(whole(data, [fl.Map(brighter, value_range=(0, 255))]), brighter(PIXELS))
    read = fl.Map(lambda file: np.full((2, 2), np.iinfo(dtype).max, dtype))
    assert (fl.Pipeline(read)(b"a file") == 255).all()


def test_torch_functions_get_no_floats_on_0_to_255():
    deep = PIXELS[0].astype(np.uint16) * 257
    gamma = fl.Map(lambda tensor: v2.functional.adjust_gamma(tensor, 0.9), input="torch")
    with pytest.raises(fl.SpecError, match=r"more than 8 bits.*Rescale"):
        fl.Pipeline(gamma, fl.Rescale(0, 1))(deep)
    found = fl.Pipeline(fl.Rescale(0, 1), gamma)(deep)
    np.testing.assert_allclose(found, (PIXELS[0] / 255) ** 0.9, atol=1e-5)


@pytest.mark.parametrize("first", [NORMALIZE, fl.Standardize(), fl.SubtractMean(120)], ids=str)
def test_centred_values_are_not_normalised_again(first):
    between = [fl.Resize(6), fl.CenterCrop(4), fl.RandomHorizontalFlip(), fl.ToDtype("float16")]
    with pytest.raises(fl.SpecError, match="normalised already"):
        fl.Pipeline(first, between, NORMALIZE)


def test_centred_values_are_known_after_stores_and_functions(tmp_path):
    data, same = fl.from_arrays(PIXELS), fl.Map(lambda x: x, pure=True)
    store = fl.prepare(data, [NORMALIZE], to=tmp_path / "store")
    # No value of this one shows that it is centred.
    bright = fl.prepare(fl.from_arrays(PIXELS // 8 + 140), [NORMALIZE], to=tmp_path / "bright")
    for source, steps in [
        (store, [same]),
        (bright[:4] + bright, [fl.Resize(4)]),
        (fl.from_sequence(store), []),
        (fl.prepare(data, [NORMALIZE, same], to=tmp_path / "mapped"), []),
        (data, [fl.Map(lambda x: x / 127.5 - 1, pure=True)]),
    ]:
        with pytest.raises(fl.SpecError, match="normalised already"):
            whole(source, [steps, NORMALIZE])
        with pytest.raises(fl.SpecError, match="normalised already"):
            fl.prepare(source, [steps, NORMALIZE], to=tmp_path / "twice", overwrite=True)
    stated = fl.Map(lambda x: x / 127.5 - 1, value_range=(-1, 1))
    right = whole(data, [NORMALIZE])
    np.testing.assert_allclose(whole(data, [stated, NORMALIZE]), right, atol=1e-5)
    assert repr(store.spec) == "Spec(shape=(8, 8, 3), dtype='float32', range=None)"


def test_a_normalisation_can_be_undone_also_in_a_store_of_the_first_release(tmp_path):
    mean, std = np.array(fl.IMAGENET_MEAN), np.array(fl.IMAGENET_STD)
    undo, data = fl.Normalize(-mean / std, 1 / std), fl.from_arrays(PIXELS // 8 + 140)
    right = whole(data, [NORMALIZE])
    np.testing.assert_allclose(whole(data, [NORMALIZE, undo, NORMALIZE]), right, atol=1e-5)

    def old_store(name, *steps):
        fl.prepare(data, steps, to=tmp_path / name)
        manifest = json.loads((path := tmp_path / name / "feedline-store.json").read_text())
        del manifest["job"]["steps_fingerprint"]
        manifest["spec"].pop("centred", None)
        path.write_text(json.dumps(manifest))
        return fl.open(path.parent)

    undone = old_store("undone", NORMALIZE, undo)
    np.testing.assert_allclose(whole(undone, [fl.CenterCrop(8), NORMALIZE]), right, atol=1e-5)
    with pytest.raises(fl.SpecError, match="normalised already"):
        whole(old_store("centred", NORMALIZE), [fl.CenterCrop(8), NORMALIZE])

"""Images of more than 8 bits keep them where the pipeline ends in floats."""

import imagecodecs
import numpy as np
import pytest
from pictures import encoded, images, noise, opened, tiff
from PIL import Image, ImageOps

import feedline as fl

UNIT = fl.Rescale(0, 1)
NORMALIZE = fl.Normalize(0.5, 0.25)


def deep(channels=3, white=65535, seed=0, size=(20, 24)):
    return np.random.default_rng(seed).integers(0, white + 1, (*size, channels), np.uint16)


def png(pixels):
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def netpbm(pixels, white):
    kind, (height, width, _) = 5 + (pixels.shape[2] == 3), pixels.shape
    return f"P{kind} {width} {height} {white}\n".encode() + pixels.astype(">u2").tobytes()


def colour(pixels):
    return "rgb" if pixels.shape[2] == 3 else "minisblack"


def twelve_bit_tiff(pixels):
    """Packed here, as only a recent imagecodecs can. Each row must end on a whole byte."""
    bits = np.unpackbits(pixels.astype(">u2").view(np.uint8).reshape(-1, 2), axis=1)[:, 4:]
    layout = {"shape": pixels.squeeze().shape, "dtype": "u2", "rowsperstrip": len(pixels)}
    strips = iter([np.packbits(bits).tobytes()])
    return tiff(strips, photometric=colour(pixels), bitspersample=12, **layout)


FORMS = {
    "array": (65535, lambda x: x),
    "big-endian array": (65535, lambda x: x.astype(">u2")),
    "png": (65535, png),
    "pillow png": (65535, lambda x: opened(png(x))),
    "tiff": (65535, lambda x: tiff(x.squeeze(), photometric=colour(x), byteorder=">")),
    "lzw tiff": (65535, lambda x: tiff(x.squeeze(), compression="lzw", predictor=True)),
    "planar tiff": (
        65535,
        lambda x: tiff(x.transpose(2, 0, 1).squeeze(), photometric=colour(x), planarconfig=2),
    ),
    "12-bit tiff": (4095, twelve_bit_tiff),
    "signed tiff": (32767, lambda x: tiff(x.astype(np.int16).squeeze(), photometric=colour(x))),
    "float tiff": (
        65535,
        lambda x: tiff((x / 65535).astype("f4").squeeze(), photometric=colour(x)),
    ),
    "netpbm": (65535, lambda x: netpbm(x, 65535)),
    "10-bit netpbm": (1023, lambda x: netpbm(x, 1023)),
    "jpeg 2000": (65535, lambda x: bytes(imagecodecs.jpeg2k_encode(x.squeeze(), reversible=True))),
    "12-bit jpeg 2000": (
        4095,
        lambda x: bytes(imagecodecs.jpeg2k_encode(x.squeeze(), reversible=True, bitspersample=12)),
    ),
    "avif": (1023, lambda x: bytes(imagecodecs.avif_encode(x.squeeze(), 100, bitspersample=10))),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("channels", [1, 3])
def test_floats_keep_every_level_and_uint8_is_scaled(form, channels):
    white, write = FORMS[form]
    pixels = deep(channels, white)
    made = fl.Pipeline(fl.Decode(channels), UNIT)(write(pixels))
    np.testing.assert_allclose(made, pixels / white, atol=2e-7)
    scaled = fl.Pipeline(fl.Decode(channels))(write(pixels))
    assert scaled.dtype == np.uint8 and abs(scaled - pixels / white * 255).max() <= 1
    explicit = fl.Pipeline(fl.Decode(channels), fl.ToDtype("uint8", scale=True), UNIT)
    np.testing.assert_allclose(explicit(write(pixels)), scaled / 255, atol=1e-6)


def test_pillow_images_of_16_bits_need_no_decode():
    pixels = deep(1)
    for image in Image.fromarray(pixels[..., 0]), Image.fromarray(pixels[..., 0].astype(">u2")):
        data = fl.from_sequence([image])
        assert np.array_equal(data[0]["image"], pixels)
        assert np.array_equal(images(data)[0], pixels >> 8)
        np.testing.assert_allclose(images(data, UNIT)[0], pixels / 65535, atol=2e-7)
        returned = fl.Pipeline(fl.Map(lambda _, image=image: image), UNIT)(b"a file")
        np.testing.assert_allclose(returned, pixels / 65535, atol=2e-7)


def test_white_is_zero_and_orientation_in_a_deep_tiff():
    pixels = deep(1)
    file = tiff(pixels[..., 0], photometric="miniswhite", extratags=[(274, "H", 1, 6, True)])
    for image in file, opened(file):
        made = fl.Pipeline(fl.Decode(1), UNIT)(image)
        np.testing.assert_allclose(made, 1 - np.rot90(pixels, -1) / 65535, atol=2e-7)


@pytest.mark.parametrize("channels", [2, 4])
def test_deep_alpha_is_blended(channels):
    pixels = deep(channels)
    alpha = pixels[..., -1:] / 65535
    right = np.broadcast_to(pixels[..., :-1] / 65535 * alpha + 1 - alpha, (20, 24, 3))
    kind = {"photometric": "rgb" if channels == 4 else "minisblack", "planarconfig": "contig"}
    for file in png(pixels), tiff(pixels, extrasamples=["unassalpha"], **kind):
        np.testing.assert_allclose(fl.Pipeline(fl.Decode(), UNIT)(file), right, atol=1e-6)
        assert abs(fl.Pipeline(fl.Decode())(file) - right * 255).max() < 2.5


def test_another_white():
    pixels = deep(1, 4095)
    for image in png(pixels), pixels, Image.fromarray(pixels[..., 0]):
        made = fl.Pipeline(fl.Decode(1, white=4095), UNIT)(image)
        np.testing.assert_allclose(made, pixels / 4095, atol=2e-7)
        assert np.array_equal(fl.Pipeline(fl.Decode(1, white=4095))(image), pixels >> 4)
    stated = fl.from_arrays(pixels[None], value_range=(0, 4095))
    np.testing.assert_allclose(images(stated, UNIT)[0], pixels / 4095, atol=2e-7)
    ordinary = noise(4, 4)
    assert np.array_equal(fl.Pipeline(fl.Decode(white=4095))(encoded(ordinary, "PNG")), ordinary)


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
def test_nothing_is_clipped(dtype):
    values = np.array([[-1000, 0, 500, 3000]], dtype)
    made = fl.Pipeline(fl.Decode(1, white=1000), UNIT)(tiff(values))
    np.testing.assert_allclose(made[..., 0], values / 1000, atol=1e-6)
    with pytest.raises(fl.SampleError, match=r"from -1000 to 3000.*End the pipeline in floats"):
        fl.Pipeline(fl.Decode(1, white=1000))(tiff(values))


STEPS = [
    fl.Pad(3, fill=200),
    fl.RandomResizedCrop(16),
    fl.RandomRotation(30, "bilinear", fill=99),
    fl.ColorJitter(0.4, 0.4, 0.4),
    fl.ColorDistortion(0.4, 0.4, 0.4, 0.1),
    fl.RandomSolarize(128, p=1),
    fl.GaussianBlur(5),
    fl.RandomErasing(1, value="random"),
    fl.RandomErasing(1, value=77),
    fl.Views(2, fl.RandomCrop(9), stack="channels"),
]


@pytest.mark.parametrize("step", STEPS, ids=str)
def test_fills_and_thresholds_keep_their_meaning_and_no_step_rounds(step):
    levels = noise(20, 24).clip(1, 254)
    finer = (levels * np.uint16(257) + deep(white=100)).astype(np.uint16)
    pipeline = fl.Pipeline(fl.Decode(), step, fl.ToDtype("float32"))
    made = pipeline(png(finer), seed=1)
    assert abs(made - pipeline(levels, seed=1)).max() < 4
    assert (abs(made - made.round()) > 0.01).mean() > 0.4


def mixed_folder(root, count=6, deep_ones=(1, 4)):
    root.mkdir()
    right = []
    for n in range(count):
        pixels = deep(seed=n, size=(8, 8)) if n in deep_ones else noise(8, 8, seed=n)
        (root / f"{n:04}.png").write_bytes(png(pixels))
        right.append(pixels / np.iinfo(pixels.dtype).max)
    return fl.open(root), np.array(right)


def whole(data, pipeline, **options):
    return np.concatenate([b["image"] for b in fl.Loader(data, pipeline, batch_size=4, **options)])


def test_one_deep_file_among_many_keeps_its_depth(tmp_path):
    data, right = mixed_folder(tmp_path / "set", 600, [1])
    assert not data.deep_share()
    for cache in None, "after-1", "after-1":
        assert whole(data, [fl.Decode()], cache=cache).dtype == np.uint8
        np.testing.assert_allclose(whole(data, [fl.Decode(), UNIT], cache=cache), right, atol=2e-7)


@pytest.mark.parametrize(("deep_ones", "dtype"), [((), "uint8"), ((1, 4), "float32")])
def test_a_function_gets_one_dtype_for_the_whole_dataset(tmp_path, deep_ones, dtype):
    data, right = mixed_folder(tmp_path / "set", deep_ones=deep_ones)
    seen = set()
    look = fl.Map(lambda image: seen.add(image.dtype.name) or image[:, ::-1])
    np.testing.assert_allclose(whole(data, [fl.Decode(), look, UNIT]), right[:, :, ::-1], atol=2e-7)
    assert seen == {dtype}
    seen.clear()
    assert whole(data, [fl.Decode(), look]).dtype == np.uint8 and seen == {"uint8"}


def test_functions_may_be_what_makes_the_floats(tmp_path):
    data, right = mixed_folder(tmp_path / "set")
    for last in fl.Map(lambda x: x / 255), fl.MapBatch(lambda b: {"image": b["image"] / 255}):
        np.testing.assert_allclose(whole(data, [fl.Decode(), last]), right, atol=2e-7)
    made = whole(data, [fl.Decode(), fl.Map(lambda x: x / 255), NORMALIZE])
    np.testing.assert_allclose(made, (right - 0.5) / 0.25, atol=2e-6)
    with pytest.raises(fl.SpecError, match=r"scale of what it returns.*value_range"):
        whole(data, [fl.Decode(), fl.Map(lambda x: x / 40), NORMALIZE])


@pytest.mark.parametrize("input", ["pil", "torch"])
def test_a_transform_for_8_bits_does_not_clip_or_round_deep_data_unasked(tmp_path, input):
    transform = ImageOps.mirror
    if input == "torch":  # The run at the lowest versions has none.
        transform = pytest.importorskip("torchvision.transforms.v2").ColorJitter(0.1)
    step = fl.Map(transform, input=input)
    data, _ = mixed_folder(tmp_path / "set", deep_ones=range(6))
    with pytest.raises(fl.SpecError, match=r'more than 8 bits.*ToDtype\("uint8", scale=True\)'):
        fl.Loader(data, [fl.Decode(), step, UNIT], batch_size=2)
    assert whole(data, [fl.Decode(), fl.ToDtype("uint8", scale=True), step, UNIT]).max() > 0.9
    strays, _ = mixed_folder(tmp_path / "strays", deep_ones=[2])
    assert whole(strays, [fl.Decode(), step, UNIT]).std() > 0.2


@pytest.mark.parametrize("function", [[], [fl.Map(np.flipud, pure=True)]], ids=["native", "map"])
@pytest.mark.parametrize("source", ["mixed", "arrays"])
def test_caches_and_stores_change_no_bit(tmp_path, function, source):
    data, _ = mixed_folder(tmp_path / "set")
    if source == "arrays":
        data = fl.from_arrays(np.stack([deep(white=4095, seed=n) for n in range(6)]))
    steps = [fl.Decode(white=4095), fl.Resize(7), *function, fl.RandomResizedCrop(5), NORMALIZE]
    pipeline = fl.Pipeline(steps)
    right = whole(data, pipeline, epochs=2)
    for after in range(len(steps) - 1):
        cache = f"after-{after}" if after else "concatenated"
        cached = fl.Loader(data, pipeline, batch_size=4, cache=cache)
        assert np.array_equal(np.concatenate([b["image"] for b in [*cached, *cached]]), right)
        assert cached.stats()["cache_hits"] >= 6 or not after
        offline, online = pipeline.split(after)
        for name, given in ("whole", pipeline), ("first part", offline):
            store = fl.prepare(data, given, to=tmp_path / f"{name} {after}", after=after)
            assert np.array_equal(whole(store, online, epochs=2), right)


def test_a_cache_of_scaled_pixels_is_not_served_where_depth_is_kept(tmp_path):
    data, right = mixed_folder(tmp_path / "set")
    whole(data, [fl.Decode()], cache="after-1")
    np.testing.assert_allclose(whole(data, [fl.Decode(), UNIT], cache="after-1"), right, atol=2e-7)

"""Decoding equals Pillow, and bad files get a clear error."""

import hashlib
import io
import json
import struct
import tracemalloc
import warnings
import zlib

import numpy as np
import pytest
from pictures import encoded, from_pil, noise, photo, to_pil
from PIL import Image, ImageFile, ImageOps

import feedline as fl

decode = fl.Pipeline(fl.Decode())
as_stored = fl.Pipeline(fl.Decode(exif=False, background=None))


def pillows(file, mode="RGB"):
    with warnings.catch_warnings(action="ignore"):
        return from_pil(Image.open(io.BytesIO(file)).convert(mode))


def test_imagenet_photos(shared):
    data = fl.open(shared / "imagenet500")
    loader = fl.Loader(data, batch_size=1)
    for sample, batch in zip(data, loader, strict=True):
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(sample["image"])))
        assert np.array_equal(batch["image"][0], upright.convert("RGB"))


def test_every_kind_of_file(shared, simd_level):
    files = json.loads((shared / "images/expected.json").read_text())["files"]
    assert len(files) > 100
    for name, facts in files.items():
        path, pillow = shared / "images" / name, facts["pillow"]
        if "error" in pillow:
            with pytest.raises(fl.SampleError, match=path.name):
                decode(path)
        elif name == "bmpsuite/pal4rle.bmp" and int(Image.__version__.split(".")[0]) < 13:
            assert np.array_equal(as_stored(path), pillows(path.read_bytes()))  # Pillow's fault.
        elif pillow["mode"].startswith("I;16"):
            deep = np.asarray(Image.open(path))
            white = 2 ** Image.open(path).getexif().get(0x0102, 16) - 1
            assert abs(decode(path) - deep[..., None] / white * 255).max() < 1, name
        else:
            assert hashlib.sha256(as_stored(path)).hexdigest() == pillow["sha256_rgb"], name
            upright = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
            shown = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
            assert np.array_equal(decode(path), shown.convert("RGB")), name
            assert np.array_equal(decode(Image.open(path)), shown.convert("RGB")), name
            assert np.array_equal(fl.Pipeline(fl.Decode(4))(path), upright), name


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
def test_the_decoder_is_chosen_by_content(tmp_path, kind):
    file = encoded(photo(20, 30), kind)
    (tmp_path / "photo.jpg").write_bytes(file)
    assert np.array_equal(
        fl.Loader(fl.open(tmp_path), batch_size=1).peek()["image"][0], pillows(file)
    )
    assert np.array_equal(fl.Pipeline(fl.Decode(1))(file), pillows(file, "L"))


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_other_jpegs_take_the_fused_path_like_their_pixels():
    picture = to_pil(photo(60, 80))
    cmyk = saved(picture.convert("CMYK"), "JPEG")
    without_adobe_marker = cmyk[:2] + cmyk[cmyk.index(b"\xff\xdb") :]
    files = [
        cmyk,
        without_adobe_marker,
        saved(picture, "JPEG", progressive=True),
        saved(picture, "JPEG") + b"trailer",
    ]
    train = fl.recipes.imagenet(size=24)
    for file in files:
        assert np.array_equal(train(file, seed=0), train(pillows(file), seed=0))


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_palette_with_transparency(bits):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([10, 20, 30, 200, 100, 50])
    with warnings.catch_warnings(action="error"):
        file = saved(image, "PNG", bits=bits, transparency=b"\x00\x80")
        assert as_stored(file).tolist() == [[[10, 20, 30], [200, 100, 50]]]
        assert decode(file).tolist() == [[[255, 255, 255], [227, 177, 152]]]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled_and_not_clipped(kind):
    image = Image.fromarray(np.uint16([[0, 257, 257 * 128, 65535]]))
    assert decode(saved(image, kind))[0, :, 0].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize(
    "values", [np.int32([[0, 70_000]]), np.float32([[0, 1.5]]), np.float32([[-1, 1]])]
)
def test_values_of_unknown_range_are_not_clipped_silently(values):
    with pytest.raises(fl.SampleError, match="nothing says which is white"):
        decode(saved(Image.fromarray(values), "TIFF"))


def test_pixels_pass_through():
    assert np.array_equal(decode(noise(4, 5)), noise(4, 5))
    assert np.array_equal(decode(noise(4, 5, 1)), noise(4, 5, 1).repeat(3, 2))


@pytest.fixture(params=[(False, 89_478_485), (True, None), (True, 10)], ids=str)
def host_settings(request, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", request.param[0])
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", request.param[1])
    with warnings.catch_warnings(action="error"):
        yield
    assert request.param == (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS)


def cut(kind, **options):
    file = encoded(noise(200, 200), kind, **options)
    return file[: len(file) * 9 // 10]


BAD_FILES = {
    "empty": (b"", "empty"),
    "text": (b"<html>404 Not Found</html>", "not an image"),
    "cut header": (cut("JPEG")[:40], "cut off"),
    "cut jpeg": (cut("JPEG"), "cut off"),
    "cut progressive": (cut("JPEG", progressive=True), "cut off"),
    "cut webp": (cut("WEBP"), "cut off|damaged"),
    **{f"cut {kind}": (cut(kind), "cut off") for kind in ("PNG", "BMP", "GIF", "TIFF")},
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(tmp_path, host_settings, case):
    file, cause = BAD_FILES[case]
    (tmp_path / "a.png").write_bytes(encoded(noise(30, 30), "PNG"))
    (tmp_path / "b.jpg").write_bytes(file)
    # The crop lies well before the cut, and the file is refused all the same.
    batches = iter(
        fl.Loader(fl.open(tmp_path), fl.Pipeline(fl.Decode(), fl.CenterCrop(8)), batch_size=1)
    )
    assert next(batches)["image"].shape == (1, 8, 8, 3)
    with pytest.raises(fl.SampleError, match=rf"sample 1 \(.*b\.jpg\): .*({cause})"):
        next(batches)


def claiming(kind, side):
    file = bytearray(encoded(noise(16, 16), kind.split()[0], progressive="progressive" in kind))
    if kind == "PNG":
        struct.pack_into(">II", file, 16, side, side)
        struct.pack_into(">I", file, 29, zlib.crc32(file[12:29]))
    elif kind == "GIF":
        struct.pack_into("<HH", file, 6, side, side)
    elif kind == "BMP":
        struct.pack_into("<II", file, 18, side, side)
    else:
        frame = file.index(b"\xff\xc2" if "progressive" in kind else b"\xff\xc0")
        struct.pack_into(">HH", file, frame + 5, side, side)
    return bytes(file)


@pytest.mark.parametrize("kind", ["JPEG", "JPEG progressive", "PNG", "GIF", "BMP"])
def test_too_many_pixels_are_refused_from_the_header(host_settings, kind):
    bomb = claiming(kind, 30_000)
    tracemalloc.start()
    with pytest.raises(fl.SampleError, match="30,000 x 30,000 pixels, over the limit"):
        decode(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6

    file = claiming(kind, 16)
    assert fl.Pipeline(fl.Decode(max_pixels=256))(file).shape == (16, 16, 3)
    with pytest.raises(fl.SampleError, match="max_pixels"):
        fl.Pipeline(fl.Decode(max_pixels=255))(file)

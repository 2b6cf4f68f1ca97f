"""WebPs in the core: their chunks, its own lossy decoder, and what it asks libwebp for."""

import io
import itertools

import numpy as np
import pytest
from native.make_jpegs import TEXTURES, draw
from native.webp_files import (
    ALPHA,
    ANIMATION,
    EXIF,
    XMP,
    chunk,
    chunks_of,
    exif_with,
    extended_header,
    random_frame,
    riff,
    webp,
)
from PIL import Image, ImageOps

import feedline as fl
from feedline import _native
from feedline.codecs import ImageFile
from feedline.errors import SampleError

LOSSY, LOSSLESS = {"quality": 70}, {"lossless": True, "quality": 0}
AS_STORED = fl.Pipeline(fl.Decode(channels="all", exif=False))
both_kinds = pytest.mark.parametrize("options", [LOSSY, LOSSLESS], ids=["lossy", "lossless"])


def opened(data):
    return Image.open(io.BytesIO(data))


def on_grey(image, level):
    background = Image.new("RGBA", image.size, (level,) * 3)
    return np.asarray(Image.alpha_composite(background, image.convert("RGBA")).convert("RGB"))


def noise(height, width, channels=3):
    return np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)


def loaded(images, *steps):
    """The results, and the share of them that needed Python."""
    with fl.Loader(fl.from_sequence(images), fl.Pipeline(*steps), batch_size=len(images)) as loader:
        [batch] = loader
        return batch["image"], loader.stats()["slow_path_share"]


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 4), (16, 17), (33, 32), (40, 55)], ids=str)
def test_windows_equal_pillows_and_never_reach_it(simd_level, size):
    rng, files = np.random.default_rng(size), []
    for texture, spare in itertools.product(TEXTURES, (1, 3, 60)):
        pixels = draw(rng, *(side + int(rng.integers(spare)) for side in size), texture)
        files += [webp(pixels, quality=int(rng.integers(101))), webp(pixels, **LOSSLESS)]
        with_alpha = np.dstack([pixels, np.roll(pixels[..., 0], 1, 1)])
        files += [webp(with_alpha, method=int(rng.integers(5))), webp(with_alpha, **LOSSLESS)]
    files *= 8  # Each copy gets another window.
    crops, slow_share = loaded(files, fl.Decode(), fl.RandomCrop(size))
    expected, _ = loaded([on_grey(opened(file), 255) for file in files], fl.RandomCrop(size))
    assert slow_share == 0
    np.testing.assert_array_equal(crops, expected)


@pytest.mark.parametrize("size", [(3, 3), (30, 21)], ids=str)
def test_every_option_of_a_lossy_frame_gives_pillows_pixels(simd_level, size):
    rng = np.random.default_rng(size)
    files = [random_frame(rng, *rng.integers(size, 70).tolist()) for _ in range(150)]
    crops, slow_share = loaded(files, fl.Decode(), fl.RandomCrop(size))
    expected, _ = loaded([np.asarray(opened(file)) for file in files], fl.RandomCrop(size))
    assert 0 < slow_share < 0.5  # Those with impossible coefficients.
    np.testing.assert_array_equal(crops, expected)


@both_kinds
def test_grey_is_made_from_the_colours(options):
    data = webp(noise(21, 35), **options)
    grey, _ = loaded([data], fl.Decode(channels=1))
    np.testing.assert_array_equal(grey[0], fl.Pipeline(fl.Decode(channels=1))(opened(data).copy()))


@both_kinds
def test_alpha_is_blended_dropped_or_kept(options):
    data = webp(noise(21, 35, 4), **options)
    image = opened(data)
    np.testing.assert_array_equal(_native.core.decode_webp(data), image)
    for decode, expected in [
        (fl.Decode(background=9), on_grey(image, 9)),
        (fl.Decode(background=None), image.convert("RGB")),
        (fl.Decode(channels=4), image),
    ]:
        crops, _ = loaded([data], decode, fl.CenterCrop((11, 15)))
        np.testing.assert_array_equal(crops[0], np.asarray(expected)[5:16, 10:25])


@both_kinds
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tag_turns_the_image_in_the_core(options, orientation):
    data = webp(noise(9, 14), exif=exif_with(orientation), icc_profile=b"odd", **options)
    upright, slow_share = loaded([data], fl.Decode())
    assert slow_share == 0
    np.testing.assert_array_equal(upright[0], ImageOps.exif_transpose(opened(data)))
    np.testing.assert_array_equal(loaded([data], fl.Decode(exif=False))[0][0], opened(data))


def test_an_animation_gives_its_first_frame():
    data = webp(noise(9, 14), save_all=True, append_images=[Image.new("RGB", (14, 9))])
    assert opened(data).n_frames == 2
    np.testing.assert_array_equal(loaded([data], fl.Decode())[0][0], opened(data).convert("RGB"))


def agrees_with_pillow(data):
    """Whether the file could be read."""
    try:
        image = opened(data)
        expected, orientation = np.asarray(image), image.getexif().get(0x112, 1)
    except (OSError, EOFError):
        with pytest.raises(SampleError):
            AS_STORED(data)
        return False
    assert np.array_equal(AS_STORED(data), expected), data
    assert ImageFile(data).orientation() == orientation, data
    return True


def test_any_arrangement_of_chunks_reads_as_in_pillow_or_is_refused_as_there():
    _, alpha, lossy = chunks_of(webp(noise(5, 6, 4)))
    [opaque], [clear] = (chunks_of(webp(noise(5, 6, n), **LOSSLESS)) for n in (3, 4))
    parts = [alpha, lossy, opaque, clear, extended_header(5, 6, 0), chunk(b"ANIM", bytes(6))]
    parts += [chunk(b"EXIF", exif_with(6)), chunk(b"EXIF", exif_with(8)[6:]), chunk(b"EXIF", b"")]
    parts += [chunk(b"XMP ", b'<x tiff:Orientation="3"/>'), chunk(b"note", b"odd")]
    all_flags = (0, 1, ANIMATION, ALPHA, XMP, EXIF | XMP, ALPHA | EXIF)
    starts = [b"", extended_header(5, 7, 0), *(extended_header(5, 6, own) for own in all_flags)]
    arrangements = (own for n in (1, 2, 3) for own in itertools.product(parts, repeat=n))
    files = [riff(start, *own) for own in arrangements for start in starts]
    # Pillow itself reads the rest.
    taken = [data for data in files if _native.core.probe_webp(data)]
    assert len(taken) > 500
    assert all(map(agrees_with_pillow, taken))
    assert all(agrees_with_pillow(data + b"trailer") for data in taken[:20])


@both_kinds
@pytest.mark.parametrize("channels", [3, 4])
def test_a_damaged_file_reads_as_in_pillow_or_is_refused_as_there(options, channels):
    sound = webp(noise(6, 7, channels), **options)
    files = [sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :] for at in range(len(sound))]
    assert 0 < sum(map(agrees_with_pillow, files)) < len(files)


@both_kinds
def test_a_cut_off_file_is_an_error_although_decoding_stops_at_the_crop(options):
    data = webp(noise(200, 20), **options)
    for length in (len(data) - 1, len(data) * 9 // 10, 30, 20):
        with pytest.raises(SampleError, match=r"cut off|damaged"):
            loaded([data[:length]], fl.Decode(), fl.CenterCrop(4))


@pytest.mark.parametrize("channels", [3, 4])
def test_the_pixel_limit_holds(channels):
    data = webp(noise(10, 10, channels))
    assert loaded([data], fl.Decode(max_pixels=100))[0].shape == (1, 10, 10, 3)
    with pytest.raises(SampleError, match="max_pixels"):
        loaded([data], fl.Decode(max_pixels=99))

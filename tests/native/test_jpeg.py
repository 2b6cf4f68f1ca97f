import io
import warnings

import numpy as np
import pytest
from native.make_jpegs import SAMPLINGS, TEXTURES, draw, encode, random_jpeg
from native.progressive_encoder import progressive_jpeg, random_scans, segment
from PIL import Image

from feedline import _native

pytestmark = pytest.mark.usefixtures("simd_level")


def pillow(file):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return np.atleast_3d(np.asarray(Image.open(io.BytesIO(file))))


def decode(file, window=None):
    info = _native.core.probe_jpeg(file)
    if info is None:
        return None
    return _native.core.decode_jpeg_windows([(file, window or (0, 0, *info[:2]))])[0]


def random_window(rng, height, width):
    top, bottom = sorted(rng.choice(height + 1, 2, replace=False))
    left, right = sorted(rng.choice(width + 1, 2, replace=False))
    return int(top), int(left), int(bottom - top), int(right - left)


def assert_equal_to_pillow(files, rng, windows_each):
    """Decodes all in one call, so that each file meets what the one before left behind."""
    requests, expected = [], []
    for file in files:
        pixels = pillow(file)
        size = pixels.shape[:2]
        assert _native.core.probe_jpeg(file)[:3] == list(pixels.shape)
        for window in [(0, 0, *size)] + [random_window(rng, *size) for _ in range(windows_each)]:
            top, left, height, width = window
            requests.append((file, window))
            expected.append(pixels[top : top + height, left : left + width])
    results = _native.core.decode_jpeg_windows(requests)
    for number, (got, wanted) in enumerate(zip(results, expected, strict=True)):
        assert np.array_equal(got, wanted), (number // (windows_each + 1), requests[number][1])


def photo(sampling="4:2:0", size=(48, 64), **options):
    return encode(draw(np.random.default_rng(0), *size, "photo"), sampling, **options)


def with_segment(file, marker, body):
    return file[:2] + segment(marker, body) + file[2:]


def without_segment(file, marker):
    start = file.index(bytes([0xFF, marker]))
    return file[:start] + file[start + 2 + int.from_bytes(file[start + 2 : start + 4]) :]


def patched(file, marker, offset, new):
    start = file.index(bytes([0xFF, marker])) + 4 + offset
    return file[:start] + new + file[start + len(new) :]


def test_imagenet_equals_pillow(shared):
    files = [path.read_bytes() for path in sorted(shared.glob("imagenet500/*/*.JPEG"))]
    taken = [file for file in files if _native.core.probe_jpeg(file)]
    assert (len(files), len(taken)) == (500, 499)  # One is 4:4:0.
    rng = np.random.default_rng(0)
    for start in range(0, len(taken), 50):
        assert_equal_to_pillow(taken[start : start + 50], rng, 1)


def test_sample_files_equal_pillow_or_are_declined(shared):
    files = {path: path.read_bytes() for path in sorted(shared.glob("images/*/*"))}
    taken = [path for path, file in files.items() if _native.core.probe_jpeg(file)]
    declined = {path.stem for path in files if path.suffix == ".jpg" and path not in taken}
    assert declined == {
        *("monkey12", "pil_sample_cmyk", "rgb_coded", "ycck_420", "ycck_444"),
        *("arithmetic_progressive", "testimgari"),
        *("s410", "s411", "s440", "s_mixed"),
    }
    assert_equal_to_pillow([files[path] for path in taken], np.random.default_rng(0), 3)
    for path in taken:
        with Image.open(path) as image:
            assert _native.core.probe_jpeg(files[path])[3] == image.getexif().get(0x112, 1)


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("progressive", [False, True])
def test_every_small_size(sampling, progressive):
    rng = np.random.default_rng(1)
    sides = [*range(1, 11), 15, 16, 17, 18, 31, 32, 33]
    options = {"quality": 90, "progressive": progressive}
    files = [encode(draw(rng, h, w, "noise"), sampling, **options) for h in sides for w in sides]
    assert_equal_to_pillow(files, rng, 3)


@pytest.mark.parametrize(("longest_side", "count"), [(70, 400), (500, 40)])
def test_random_files_and_windows(longest_side, count):
    rng = np.random.default_rng(2)
    assert_equal_to_pillow([random_jpeg(rng, longest_side) for _ in range(count)], rng, 4)


@pytest.mark.parametrize("texture", TEXTURES)
def test_large_files(texture):
    rng = np.random.default_rng(3)
    pixels = draw(rng, 700, 1100, texture)
    files = [
        encode(pixels, "4:4:4", quality=100, optimize=True),
        encode(pixels, "4:2:0", quality=85),
        encode(pixels, "4:2:2", quality=95, restart_marker_rows=1),
        encode(pixels, "4:2:0", quality=98, progressive=True),
    ]
    assert_equal_to_pillow(files, rng, 2)


def test_any_series_of_progressive_scans():
    rng, files = np.random.default_rng(7), []
    for sampling in [None, (1, 1), (1, 2), (2, 2)] * 15:
        scans = random_scans(rng, 3 if sampling else 1)
        files.append(progressive_jpeg(rng, *rng.integers(1, 60, 2).tolist(), sampling, scans))
    assert_equal_to_pillow(files, rng, 3)


def grey_with(*scans):
    scans = [((0,), *scan) for scan in scans]
    return progressive_jpeg(np.random.default_rng(0), 24, 24, None, scans)


def test_components_with_the_same_or_their_own_codes():
    pixels = draw(np.random.default_rng(4), 300, 400, "photo")
    # With one code for all components, a lane that guesses the wrong one never falls into step.
    same = with_segment(encode(pixels, "4:4:4", keep_rgb=True), 0xE0, b"JFIF\0\1\1" + bytes(7))
    file = encode(pixels)
    start = file.index(b"\xff\xc4\x00\x1f\x01") + 5
    table = file[start : start + 28]
    # Cr gets a DC code of its own, which differs in a symbol that is never used.
    own = patched(with_segment(file, 0xC4, b"\x02" + table[:27] + b"\x0c"), 0xDA, 6, b"\x21")
    assert_equal_to_pillow([same, own], np.random.default_rng(4), 3)


def test_many_blocks_in_few_bytes():
    """Two bits a block is the densest that a file can be, and fills the lanes' notes most."""
    file = encode(np.full((4000, 6000, 3), 128, np.uint8), "grey", optimize=True)
    assert len(file) < 500 * 750 // 4 + 300
    assert np.array_equal(decode(file, (3990, 5990, 10, 10)), np.full((10, 10, 1), 128))


def test_harmless_oddities_are_taken():
    file, restarts = photo(), photo(restart_marker_blocks=4)
    files = [
        file + b"trailing bytes \xff\xd8\xff\xe0",
        file[:-2] + b"\xff\xff\xff\xd9",
        file[:-2] + b"spare\xff\xd9",
        file.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1),
        file.replace(b"\xff\xc0", b"\xff\xc1", 1),
        with_segment(file, 0xFE, b"a comment \xff\xd9"),
        with_segment(without_segment(file, 0xE0), 0xEE, b"Adobe" + bytes(6) + b"\1"),
        restarts.replace(b"\xff\xd1", b"\xff\xff\xd1"),
        restarts[:-2] + b"\xff\xd2\xff\xd9",
        photo(qtables=[[300] * 64] * 2),
    ]
    assert_equal_to_pillow(files, np.random.default_rng(5), 1)


DECLINED = {
    "last bit never sent": lambda: grey_with((0, 0, 0, 0), (1, 63, 0, 1)),
    "band never sent": lambda: grey_with((0, 0, 0, 0), (3, 63, 0, 0)),
    "band sent twice": lambda: grey_with((0, 0, 0, 0), (1, 63, 0, 0), (1, 5, 0, 0)),
    "AC before DC": lambda: grey_with((1, 63, 0, 0), (0, 0, 0, 0)),
    "too many scans": lambda: grey_with(
        *[(k, k, 0, 1) for k in range(64)], *[(k, k, 1, 0) for k in range(64)]
    ),
    "huge progressive claim": lambda: patched(
        photo(progressive=True), 0xC2, 1, (65500).to_bytes(2) * 2
    ),
    "RGB by marker": lambda: photo("4:4:4", keep_rgb=True),
    "RGB by names": lambda: without_segment(photo("4:4:4", keep_rgb=True), 0xEE),
    "no Huffman table": lambda: without_segment(photo(), 0xC4),
    "no quantisation table": lambda: without_segment(photo(), 0xDB),
    "no rows": lambda: patched(photo(), 0xC0, 1, bytes(2)),
    "more rows than data": lambda: patched(photo(), 0xC0, 1, (49).to_bytes(2)),
    "huge claim": lambda: patched(photo(), 0xC0, 1, (65500).to_bytes(2) * 2),
    "restarts out of order": lambda: photo(restart_marker_blocks=2).replace(
        b"\xff\xd1", b"\xff\xd2"
    ),
    "restart lost": lambda: photo(restart_marker_blocks=2).replace(b"\xff\xd4", b""),
    "bad code": lambda: patched(photo(), 0xDA, 40, b"\xff\x00" * 6),
    "huge coefficients": lambda: patched(photo(quality=100), 0xDB, 1, b"\x20" * 64),
    "short JFIF": lambda: with_segment(photo(), 0xE0, b"JFIF\0"),
    "short Adobe": lambda: with_segment(photo(), 0xEE, b"Adobe"),
    "short ICC": lambda: with_segment(photo(), 0xE2, b"ICC_PROFILE\0"),
    "short Photoshop": lambda: with_segment(photo(), 0xED, b"Photoshop 3.0\x008BIM\4\4"),
}


@pytest.mark.parametrize("case", DECLINED)
def test_declined(case):
    assert decode(DECLINED[case]()) is None


@pytest.mark.parametrize("progressive", [False, True])
def test_cut_off_file_is_declined_even_if_the_window_misses_the_cut(progressive):
    file = photo(exif=b"Exif\0\0\xff\xd9", progressive=progressive)
    assert decode(file, (0, 0, 1, 1)) is not None
    assert all(decode(file[:size], (0, 0, 1, 1)) is None for size in range(len(file)))


def test_damage_below_the_window_goes_unseen():
    file = photo(size=(200, 64))
    damaged = file[:-100] + b"\xff\x00" * 49 + file[-2:]
    assert decode(damaged) is None
    assert np.array_equal(decode(damaged, (0, 0, 100, 64)), pillow(file)[:100])


@pytest.mark.parametrize("window", [(0, 0, 49, 64), (-1, 0, 5, 5), (0, 60, 5, 5), (3, 3, 0, 5)])
def test_window_outside_the_image_is_declined(window):
    assert decode(photo(), window) is None


def test_damaged_files_equal_pillow_or_are_declined():
    rng = np.random.default_rng(6)
    outcomes = []
    for side in [40] * 60 + [200] * 10:
        original = random_jpeg(rng, side)
        scan = original.index(b"\xff\xda")
        for _ in range(40):
            file = bytearray(original)
            for at in rng.integers(*[(0, scan + 14), (scan, len(file))][rng.integers(2)], 2):
                flipped = file[min(at, len(file) - 1)] ^ 1 << rng.integers(8)
                file[at : at + 1] = [[flipped], [flipped], [rng.integers(256)], []][rng.integers(4)]
            got = decode(bytes(file))
            outcomes.append(got is not None)
            if got is not None:
                assert np.array_equal(got, pillow(bytes(file)))
    assert 0.1 < np.mean(outcomes) < 0.9


@pytest.mark.parametrize("value", range(10))
def test_orientation(value):
    wanted = value if 1 <= value <= 8 else 1
    for order in "<>":
        exif = Image.Exif()
        exif.endian = order
        exif.update({0x10F: "maker", 0x112: value})
        overruled = b'<x tiff:Orientation="3"/>'
        assert _native.core.probe_jpeg(photo(exif=exif, xmp=overruled))[3] == wanted
    for xmp in (f'<x tiff:Orientation="{value}"/>', f"<tiff:Orientation>{value}</"):
        file = photo(xmp=xmp.encode())
        assert Image.open(io.BytesIO(file)).getexif()[0x112] == value
        assert _native.core.probe_jpeg(file)[3] == wanted

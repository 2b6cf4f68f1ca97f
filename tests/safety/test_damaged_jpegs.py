"""A damaged JPEG gives what Pillow gives, whole or cropped: its pixels, or an error."""

import numpy as np
import pytest
from native.make_jpegs import draw, encode
from safety import damage

import feedline as fl


@pytest.mark.parametrize("kind", damage.DAMAGES, ids=lambda kind: kind.__name__)
def test_pillows_pixels_or_a_clear_error(kind):
    decoded_by = damage.check(damage.damaged_files(kind, 200))
    assert decoded_by["native"] and decoded_by["pillow"]
    assert decoded_by["refused"] or kind in (damage.wrong_steps, damage.overflowing)


def test_the_comparison_sees_one_level_and_a_missing_error():
    files = damage.damaged_files(damage.wrong_steps, 5)
    found, expected = damage.by_loader(files), [damage.by_pillow(file).copy() for file in files]
    damage.compare(found, expected, "sound")
    expected[2][0, 0, 0] ^= 1
    for wrong in (expected, [None] * 5):
        with pytest.raises(AssertionError):
            damage.compare(found, wrong, "near miss")


def photo(**options):
    return encode(draw(np.random.default_rng(0), 320, 320, "photo"), quality=95, **options)


def test_a_file_without_a_scan_is_not_black():
    file = photo()
    with pytest.raises(fl.SampleError, match="damaged"):
        fl.Pipeline(fl.Decode())(file[: file.index(b"\xff\xda")] + b"\xff\xd9")


def with_bad_codes(file, share):
    """No Huffman table has a code of all ones."""
    at = file.index(b"\x55", int(share * len(file)))
    return file[:at] + b"\xff\x00" * 4 + file[at + 8 :]


def crop_twice(path, cache):
    """The second epoch's crop, and what it took."""
    pipeline = fl.Pipeline(fl.Decode(), fl.CenterCrop(32))
    data = fl.open([path]).select([0] * 16)  # A lone file cannot afford an index.
    loader = fl.Loader(data, pipeline, batch_size=16, cache=cache)
    (_,), (batch,) = loader, loader
    return batch["image"][0], loader.stats()


@pytest.mark.parametrize("cache", [None, "index"])
@pytest.mark.parametrize(
    ("restart_rows", "share", "missed"), [(0, 0.9, True), (1, 0.1, True), (0, 0.1, False)]
)
def test_crop_beside_the_damage(tmp_path, cache, restart_rows, share, missed):
    sound, path = photo(restart_marker_rows=restart_rows), tmp_path / "0.jpg"
    path.write_bytes(sound)
    unharmed, stats = crop_twice(path, cache)
    assert stats["cache_hits"] == (16 if cache else 0)

    path.write_bytes(damaged := with_bad_codes(sound, share))  # The index is now stale.
    assert not damage.is_native(damaged)
    assert damage.is_native(damaged, (144, 144, 32, 32)) == missed
    crop, stats = crop_twice(path, cache)
    assert np.array_equal(crop, damage.by_pillow(damaged)[144:176, 144:176])
    assert np.array_equal(crop, unharmed) == missed
    assert stats["cache_hits"] == 0


@pytest.mark.parametrize("cache", [None, "index"])
def test_a_cut_below_the_crop_is_an_error(tmp_path, cache):
    (path := tmp_path / "0.jpg").write_bytes(photo())
    crop_twice(path, cache)
    path.write_bytes(photo()[:-500])
    with pytest.raises(fl.SampleError, match=r"0\.jpg\): the file is cut off"):
        crop_twice(path, cache)

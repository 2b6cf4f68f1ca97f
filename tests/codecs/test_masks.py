"""Masks that were saved in ways that class numbers should not be."""

import io

import numpy as np
import pytest
from pictures import encoded
from PIL import Image

import feedline as fl


def blobs(seed, height=96, width=131):
    coarse = np.random.default_rng(seed).random((4 + seed % 5, 6), np.float32)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC)) > 0.55


def read(mask, shape=(96, 131)):
    return fl.Pipeline()(np.zeros((*shape, 3), np.uint8), mask=mask)["mask"]


def saved(values, format="JPEG", **options):
    return encoded(np.atleast_3d(values).astype(np.uint8), format, **options)


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "AVIF"])
@pytest.mark.parametrize("quality", [40, 75, 95])
def test_a_lossy_mask_in_black_and_white_has_two_classes(format, quality):
    for seed in range(12):
        shape = blobs(seed)
        values = np.dstack([shape * 255] * (1 + seed % 2 * 2))
        mask = read(saved(values, format, quality=quality))
        assert set(np.unique(mask)) == {0, 1} and (mask == shape).mean() > 0.998
    for level in 0, 255:
        assert (
            read(saved(np.full((96, 131), level), format, quality=quality)) == level // 255
        ).all()


def test_soft_edges_thin_lines_and_pillow_images():
    soft = Image.fromarray(np.uint8(blobs(1, 48, 66) * 255)).resize((131, 96), Image.BILINEAR)
    assert (read(saved(soft, quality=90)) == (np.asarray(soft) >= 128)).mean() > 0.99
    lines = np.zeros((96, 131), np.uint8)
    lines[::17] = lines[:, 5::23] = 1
    assert np.array_equal(read(Image.open(io.BytesIO(saved(lines * 255)))), lines)


@pytest.mark.parametrize(
    "levels",
    [(0, 1, 1), (0, 1, 2), (0, 128, 255), (0, 15, 255), (0, 200, 200), (0, 240, 255)],
    ids=str,
)
@pytest.mark.parametrize("quality", [75, 95])
def test_any_other_lossy_mask_is_refused(levels, quality):
    values = np.full((96, 131), levels[0])
    values[10:50, 10:60], values[50:90, 80:125] = levels[1:]
    with pytest.raises(fl.SampleError, match=r"lossy.*PNG"):
        read(saved(values, quality=quality))
    assert np.array_equal(read(saved(values, "WEBP", lossless=True)), values)
    assert np.array_equal(read(saved(values, "JPEG2000")), values)


def test_a_lossy_mask_in_colour_is_refused():
    with pytest.raises(fl.SampleError, match="lossy"):
        read(saved(blobs(0)[..., None] * [255, 0, 0]))


@pytest.mark.parametrize("colour", [(0,), (255,), (0, 0, 0), (255, 0, 0)], ids=str)
def test_a_shape_that_lies_only_in_the_alpha_channel(colour):
    shape = blobs(3)

    def with_alpha(alpha):
        return saved(np.dstack([np.full((96, 131, len(colour)), colour), alpha]), "PNG")

    for alpha in shape * 255, shape * 128, np.where(shape, 230, 20):
        assert np.array_equal(read(with_alpha(alpha)), shape)
        assert np.array_equal(read(Image.open(io.BytesIO(with_alpha(alpha)))), shape)
    assert not read(with_alpha(shape * 0)).any()
    assert np.array_equal(read(with_alpha(shape * 7)), shape * 7)


def test_alpha_does_not_hide_stored_classes():
    shape = blobs(3)
    assert np.array_equal(read(saved(np.dstack([shape * 7, shape * 255]), "PNG")), shape * 7)
    assert (read(saved(np.full((96, 131, 2), (7, 255)), "PNG")) == 7).all()


@pytest.mark.parametrize(
    ("side", "width", "border", "inside"),
    [(80, 4, 255, 1), (80, 4, 255, 2), (24, 2, 255, 7), (80, 3, 128, 255)],
)
def test_a_class_inside_a_border_and_a_thin_grey_band_are_refused(side, width, border, inside):
    values = np.zeros((128, 128))
    values[20 : 20 + side, 20 : 20 + side] = border
    values[20 + width : 20 + side - width, 20 + width : 20 + side - width] = inside
    with pytest.raises(fl.SampleError, match=r"lossy.*PNG"):
        read(saved(values, quality=95), values.shape)

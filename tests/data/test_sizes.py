"""`Dataset.sizes`, held to Pillow."""

import os

import numpy as np
import pytest
from pictures import encoded, noise
from PIL import Image, ImageOps
from record_files import write, write_tar

import feedline as fl
from feedline.data import headers
from feedline.data.image_files import ImageFiles


def turned(tag):
    exif = Image.Exif()
    exif[0x0112] = tag
    return {"exif": exif.tobytes()}


FILES = {
    **{f"{tag}.jpg": encoded(noise(20 + tag, 40), **turned(tag)) for tag in range(1, 9)},
    "large.jpg": encoded(noise(300, 200), quality=100, **turned(6)),
    "large.png": encoded(noise(150, 130), "PNG", **turned(8)),
    "large.tif": encoded(noise(140, 120), "TIFF", **turned(6)),
    "large.webp": encoded(noise(160, 120), "WEBP", lossless=True, **turned(6)),
    "long-header.jpg": encoded(noise(30, 50), icc_profile=bytes(90_000), **turned(5)),
    "plain.png": encoded(noise(9, 7), "PNG"),
    "progressive.jpg": encoded(noise(310, 210), quality=100, progressive=True, **turned(7)),
}


@pytest.fixture
def folder(tmp_path, cache_folder):
    for name, file in FILES.items():
        write(tmp_path / "photos" / name, file)
    return tmp_path / "photos"


def upright(folder):
    return np.array([ImageOps.exif_transpose(Image.open(folder / n)).size[::-1] for n in FILES])


def test_sizes_are_those_of_the_upright_images(folder):
    data, expected = fl.open(folder), upright(folder)
    assert np.array_equal(data.sizes(), expected)
    assert np.array_equal(data.sizes([-1, 5, 5]), expected[[-1, 5, 5]])
    assert data.sizes([]).shape == (0, 2)


def test_through_views_records_and_stores(folder, tmp_path):
    data, expected = fl.open(folder), upright(folder)
    members = [(f"{n:02}{name[name.index('.') :]}", FILES[name]) for n, name in enumerate(FILES)]
    for other in (
        fl.open(write_tar(tmp_path / "a.tar", [(n[:2] + ".jpg", file) for n, file in members])),
        fl.prepare(data, to=tmp_path / "files", after=0),
        fl.prepare(data, fl.Decode(), to=tmp_path / "pixels"),
        fl.from_sequence([Image.open(folder / name) for name in FILES]),
    ):
        assert np.array_equal(other.sizes(), expected)
    joined = fl.mix([data[::-2], fl.from_arrays(image=np.zeros((2, 5, 6, 3), np.uint8))])
    assert joined[1:].sizes().tolist() == [*expected[::-2][1:].tolist(), [5, 6], [5, 6]]


def test_large_files_are_not_read_whole(folder, monkeypatch):
    data = fl.open([folder / name for name in ("large.jpg", "large.png", "progressive.jpg")])
    monkeypatch.setattr(ImageFiles, "fetch", None)
    assert headers.read_headers(data.source, np.arange(3)).tolist() == [
        [300, 200, 1],
        [150, 130, 1],
        [310, 210, 1],
    ]


def test_the_index_is_built_once_and_follows_a_changed_file(folder, monkeypatch):
    monkeypatch.setattr(headers, "_BLOCK", 4)
    expected, read, real = fl.open(folder).sizes(), [], headers.read_headers
    monkeypatch.setattr(headers, "read_headers", lambda *a: read.append(a[1]) or real(*a))
    assert np.array_equal(fl.open(folder).sizes(), expected)
    assert not read
    write(folder / "6.jpg", encoded(noise(3, 90)))
    assert fl.open(folder).sizes()[5].tolist() == [3, 90]
    assert np.concatenate(read).tolist() == [4, 5, 6, 7]


def test_an_image_that_cannot_be_read_has_no_size(folder):
    write(folder / "1.jpg", b"not an image")
    data = fl.open(folder)
    os.remove(folder / "2.jpg")
    assert data.sizes()[:3].tolist() == [[0, 0], [0, 0], [23, 40]]

"""Writes the fuzzers' first inputs, in a folder for each: python -m safety.make_seeds FOLDER."""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from native.make_jpegs import SAMPLINGS, draw, encode, random_jpeg
from native.png_files import FORMS, png, random_rows
from native.webp_files import exif_with, random_frame, webp
from PIL import Image
from record_files import example, framed, nested, varint, write, write_tar

# What native/fuzz/input.h takes off the end of an input.
CHOICE_BYTES = 64


def jpegs(rng):
    yield from (random_jpeg(rng, side) for side in [8] * 12 + [40] * 36)
    for sampling in SAMPLINGS:
        # Long enough for all lanes, and wider than a lane's run.
        yield encode(draw(rng, 64, 96, "photo"), sampling, quality=95)
        yield encode(draw(rng, 9, 1200, "smooth"), sampling, quality=20, restart_marker_blocks=50)
        yield encode(draw(rng, 72, 72, "patches"), sampling, optimize=True)
    pixels = draw(rng, 8, 8, "photo")
    for order in "<>":
        exif = Image.Exif()
        exif.endian = order
        exif.update({0x10F: "maker", 0x112: 6})
        yield encode(pixels, exif=exif)
    yield encode(pixels, xmp=b'<x tiff:Orientation="3"/>', comment="text", icc_profile=b"colours")
    yield encode(pixels, xmp=b"<tiff:Orientation>8</", qtables=[[300] * 64] * 2)
    yield encode(pixels, "4:4:4", keep_rgb=True)
    yield encode(pixels, progressive=True)
    yield encode(pixels, extra=b"\xff\xed\x00\x18Photoshop 3.0\x008BIM\4\4\0\0")


def examples(rng):
    for size in (0, 5, 200, 5000):
        yield example({"image": rng.bytes(size), "label": size, "box": [0.5, 1.0]})
    yield example({"label": [-1, 2**62, 0], "names": ["a", "", "é"], "box": []})
    unpacked = nested(1, b"label") + nested(2, nested(3, b"\x08" + varint(-5) + b"\x08\x01"))
    yield b"\x78\x01\x79" + bytes(8) + nested(1, nested(1, unpacked)) + example({"label": 3})


def tfrecords(rng):
    records = [framed(payload) for payload in examples(rng)]
    yield from (b"".join(records[first:][:3]) for first in range(len(records)))
    yield framed(b"") + framed(records[0] + records[1]) + records[1][:-3]


def tars(rng):
    with tempfile.TemporaryDirectory() as folder:
        for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
            for keys in (["0", "1"], ["./a/b"], ["folder/" * 20 + "0"], ["__MACOSX/0", "é"]):
                fields = {"cls": "7\n", "JPG": rng.bytes(20)}
                members = [(f"{key}.{name}", fields[name]) for key in keys for name in fields]
                path = write_tar(Path(folder, "seed.tar"), members, format=format)
                yield path.read_bytes().rstrip(b"\0") + bytes(1024)


def pngs(rng):
    """As native/fuzz/png.cpp takes them: not deflated."""
    for form in FORMS:
        rows = b"\x78\x01" + random_rows(6, 9, form, most=5).tobytes()
        chunks = [(b"tEXt", b"xmp\0"), (b"IDAT", rows[:9]), (b"IDAT", rows[9:])]
        yield png(6, 9, form, *chunks)


def webps(rng):
    yield from (random_frame(rng, *rng.integers(1, 40, 2).tolist()) for _ in range(12))
    yield from (webp(draw(rng, 50, 70, texture)) for texture in ("smooth", "photo", "patches"))
    pixels = rng.integers(0, 256, (5, 7, 4), np.uint8)
    for lossless in (False, True):
        for channels in (3, 4):
            yield webp(pixels[..., :channels], lossless=lossless)
        yield webp(pixels, lossless=lossless, exif=exif_with(6), icc_profile=b"odd")
        yield webp(pixels[..., :3], lossless=lossless, xmp=b'<x tiff:Orientation="3"/>')


def instances(rng):
    yield from (b"6230009", b"0Pj1N2N`0@", rng.bytes(64), rng.bytes(1000))
    yield np.array([0, 5, 6, 6, 0, 0, 20, 0, 0, 20, 6, 5, 6, 3, 6, 2, 22], np.int32).tobytes()


def polygons(rng):
    yield from (b"[]", b"[[1,2.5, 30.25],\n [-0.5,1e-05,2E+3],[]]", b'{"counts": [1, 2]}')
    yield str([rng.normal(0, 300, 12).tolist()]).encode()


SEEDS = {
    "polygons": polygons,
    "instances": instances,
    "png": pngs,
    "webp": webps,
    "jpeg": jpegs,
    "seek_index": jpegs,
    "example": examples,
    "tfrecord": tfrecords,
    "tar": tars,
}

if __name__ == "__main__":
    for target, files in SEEDS.items():
        rng = np.random.default_rng(0)
        for number, file in enumerate(files(rng)):
            write(Path(sys.argv[1], target, f"seed-{number:02}"), file + rng.bytes(CHOICE_BYTES))

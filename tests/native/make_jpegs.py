"""Writes small JPEGs of every kind that the native decoder takes: make_jpegs.py FOLDER."""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

SAMPLINGS = ["grey", "4:4:4", "4:2:2", "4:2:0"]
TEXTURES = ["smooth", "photo", "noise", "extremes", "patches"]


def draw(rng, height, width, texture):
    def blobs(size):
        coarse = rng.integers(0, 256, (height // size + 2, width // size + 2, 3), dtype=np.uint8)
        return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))

    noise = rng.integers(0, 256, (height, width, 3), dtype=np.uint8)
    if texture == "smooth":
        return blobs(40)
    if texture == "photo":
        return blobs(20) // 2 + blobs(4) // 4 + noise // 16
    if texture == "noise":
        return noise
    if texture == "extremes":
        return noise // 128 * 255
    # Flat areas repeat one short pattern of bits, in which a lane may never fall into step.
    return np.where(blobs(60)[..., :1] > 170, noise, 255).astype(np.uint8)


def encode(pixels, sampling="4:2:0", **options):
    image = Image.fromarray(pixels)
    if sampling == "grey":
        image = image.convert("L")
    else:
        options["subsampling"] = sampling
    file = io.BytesIO()
    # Optimised tables need the whole file in one buffer, and Pillow's guess is too low for noise.
    before, ImageFile.MAXBLOCK = ImageFile.MAXBLOCK, 8 * pixels.size + (1 << 16)
    try:
        image.save(file, "JPEG", **options)
    finally:
        ImageFile.MAXBLOCK = before
    return file.getvalue()


def random_jpeg(rng, longest_side):
    height, width = (int(side) for side in rng.integers(1, longest_side + 1, 2))
    return encode(
        draw(rng, height, width, rng.choice(TEXTURES)),
        str(rng.choice(SAMPLINGS)),
        quality=int(rng.choice([1, 10, 50, 75, 90, 96, 100])),
        optimize=bool(rng.integers(2)),
        progressive=bool(rng.integers(3) == 0),
        restart_marker_blocks=int(rng.choice([0, 0, 0, 1, 3, 50])),
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for number, side in enumerate([6] * 10 + [50] * 30 + [250] * 12):
        (folder / f"{number:02}.jpg").write_bytes(random_jpeg(rng, side))

"""Small seeded test images."""

import io

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

import feedline as fl


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def photo(height, width, channels=3, seed=0):
    """Smooth colour with some grain and hard edges."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(noise(height // 9 + 2, width // 9 + 2, 3, seed))
    pixels = np.asarray(coarse.resize((width, height), Image.BICUBIC)) + rng.normal(
        0, 8, (height, width, 3)
    )
    pixels[height // 3 : height // 2, width // 4 : width // 2] = rng.integers(0, 256, 3)
    return pixels.clip(0, 255).astype(np.uint8)[..., :channels].copy()


def to_pil(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def from_pil(image):
    return np.atleast_3d(np.asarray(image))


def encoded(pixels, format="JPEG", **options):
    file = io.BytesIO()
    to_pil(pixels).save(file, format, **options)
    return file.getvalue()


def jpegs(count, seed=0):
    """Files of several sizes and chroma samplings."""
    sizes = np.random.default_rng(seed).integers(40, 90, (count, 2))
    return [
        encoded(photo(h, w, seed=i), subsampling=i % 3) for i, (h, w) in enumerate(sizes.tolist())
    ]


def pngs_with_16_bits(count, every=1):
    """Each `every`th file has 16 bits, in colour or grey. The others have 8."""
    rng = np.random.default_rng(0)
    return [
        imagecodecs.png_encode(rng.integers(0, 65536, (30, 36, 1 + i % 2 * 2), np.uint16))
        if i % every == 0
        else encoded(noise(30, 36, seed=i), "PNG")
        for i in range(count)
    ]


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def images(data, *steps):
    """What a loader makes of each sample."""
    return [batch["image"][0] for batch in fl.Loader(data, fl.Pipeline(steps), batch_size=1)]

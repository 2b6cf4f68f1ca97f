"""PNG, PPM, JPEG 2000 and AVIF files of more than 8 bits, whose colours Pillow cuts to 8."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PNG_BIT_DEPTH = 24
_J2K_SIZE_MARKER, _J2K_FIRST_DEPTH = b"\xff\x4f\xff\x51", 42
_AV1_HIGH_BIT_DEPTH, _AV1_TWELVE_BIT = 0x40, 0x20


def stated_white(image: Any, data: bytes) -> int:
    """The highest value that a file can hold. `image` is Pillow's, and not loaded yet."""
    if image.format == "PNG":
        return 65535 if data[_PNG_BIT_DEPTH] == 16 else 255
    if image.format == "PPM" and image.tile[0].codec_name != "raw" and image.mode != "1":
        return int(image.tile[0].args[-1])
    if image.format == "JPEG2000" and (start := data.find(_J2K_SIZE_MARKER)) >= 0:
        return (2 << (data[start + _J2K_FIRST_DEPTH] & 0x7F)) - 1
    if image.format == "AVIF" and (flags := data[data.find(b"av1C") + 6]) & _AV1_HIGH_BIT_DEPTH:
        return 4095 if flags & _AV1_TWELVE_BIT else 1023
    return 65535 if image.mode[0] == "I" else 255


def deep_pixels(image: Any, data: bytes) -> NDArray[Any]:
    """The stored values of the first frame, as [H, W, C]."""
    if image.format == "PPM":
        count, start = image.height * image.width * len(image.getbands()), image.tile[0].offset
        if image.tile[0].codec_name == "ppm_plain":
            values = np.array(data[start:].split()[:count], np.uint16)
        else:
            values = np.frombuffer(data, ">u2", count, start).astype(np.uint16)
        return values.reshape(image.height, image.width, -1)
    import imagecodecs

    if image.format == "AVIF":
        return np.atleast_3d(imagecodecs.avif_decode(data, index=0, numthreads=1))
    if image.format == "JPEG2000":
        return np.atleast_3d(imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1))
    return np.atleast_3d(imagecodecs.png_decode(data))

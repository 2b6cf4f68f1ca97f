"""Writes PNGs chunk by chunk, with any filters, colour type and depth."""

import struct
import zlib

import numpy as np

CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
#: The colour types and depths that the core decodes.
FORMS = [(kind, depth) for kind in CHANNELS for depth in ((1, 2, 4, 8) if kind == 3 else (8, 16))]


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(height, width, form, *chunks):
    """Each chunk is a name and a content."""
    header = struct.pack(">IIBBBBB", width, height, form[1], form[0], 0, 0, 0)
    palette = [(b"PLTE", np.random.default_rng(0).bytes(3 * 200))] * (form[0] == 3)
    all_chunks = [(b"IHDR", header), *palette, *chunks, (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*own) for own in all_chunks)


def random_rows(height, width, form, most=256):
    """Any bytes are valid after a row's filter type."""
    rng = np.random.default_rng([height, width, most])
    size = -(-width * CHANNELS[form[0]] * form[1] // 8)
    rows = rng.integers(0, most, (height, 1 + size), np.uint8)
    rows[:, 0] = rng.integers(0, 5, height)
    return rows

"""Writes WebPs, and takes them apart into chunks."""

import io
import struct

from PIL import Image

#: The flags of an extended header.
ANIMATION, XMP, EXIF, ALPHA = 2, 4, 8, 16


def webp(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "WEBP", **options)
    return file.getvalue()


def exif_with(orientation):
    """As a JPEG holds it, with a prefix of six bytes."""
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif.tobytes()


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def riff(*chunks):
    return chunk(b"RIFF", b"WEBP" + b"".join(chunks))


def extended_header(height, width, flags):
    sides = b"".join((side - 1).to_bytes(3, "little") for side in (width, height))
    return chunk(b"VP8X", bytes([flags, 0, 0, 0]) + sides)


def chunks_of(data):
    at = 12
    while at < len(data):
        [length] = struct.unpack_from("<I", data, at + 4)
        yield data[at : (at := at + 8 + length + length % 2)]

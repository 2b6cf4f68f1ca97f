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


class BoolWriter:
    """VP8's arithmetic coder, on an integer of any length."""

    def __init__(self):
        self.low, self.range, self.bits = 0, 255, 8

    def bit(self, value, probability=128):
        split = 1 + ((self.range - 1) * probability >> 8)
        self.low += split * value
        self.range = self.range - split if value else split
        shift = 8 - self.range.bit_length()
        self.low, self.range, self.bits = self.low << shift, self.range << shift, self.bits + shift
        return value

    def number(self, value, bits):
        for place in reversed(range(bits)):
            self.bit(value >> place & 1)
        return value

    def followed_by(self, tail):
        """Whatever the tail holds, it is read as further bits."""
        low = self.low + self.range // 2 << -self.bits % 8
        return low.to_bytes(-(-self.bits // 8), "big") + tail


def random_frame(rng, height, width):
    """A lossy file with any of the options that encoders have. Its modes and levels are noise."""
    out = BoolWriter()

    def number(bits, below=None):
        return out.number(int(rng.integers(below or 1 << bits)), bits)

    def optional_signed(count, bits, below=None):
        for _ in range(count):
            if number(1):
                number(bits, below), number(1)

    # Coarse steps often give coefficients that no image has.
    coarsest = int(rng.choice([8, 30, 128]))
    number(2)
    if number(1):  # Segments.
        has_map = number(1)
        if number(1):
            number(1), optional_signed(4, 7, coarsest), optional_signed(4, 6)
        for _ in range(3 * has_map):
            if number(1):
                number(8)
    number(1 + 6 + 3)  # The filter's kind, level and sharpness.
    if number(1) and number(1):
        optional_signed(8, 6)
    partitions = 1 << number(2)
    number(7, coarsest), optional_signed(5, 4), number(1)

    macroblocks = -(-height // 16) * -(-width // 16)
    first = out.followed_by(rng.bytes(200 + 20 * macroblocks))
    size = 400 * macroblocks // partitions + 400 * -(-width // 16)
    tag = len(first) << 5 | 16 | int(rng.integers(4)) << 1
    start = tag.to_bytes(3, "little") + b"\x9d\x01\x2a" + struct.pack("<HH", width, height)
    sizes = size.to_bytes(3, "little") * (partitions - 1)
    return riff(chunk(b"VP8 ", start + first + sizes + rng.bytes(size * partitions)))

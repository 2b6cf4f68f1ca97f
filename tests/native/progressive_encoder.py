"""Writes progressive JPEGs with any series of scans. Pillow writes only libjpeg's usual one."""

from itertools import pairwise

import numpy as np

# Half of the symbols have 8 bits, and the others are too long for the decoder's first look-up.
AC_SYMBOLS = sorted(range(256), key=lambda symbol: (symbol & 15) + (symbol >> 4))
AC_TABLE = bytes([0] * 7 + [128, 0, 0, 0, 128] + [0] * 4 + AC_SYMBOLS)
AC_CODES = {
    symbol: f"{place:08b}" if place < 128 else f"{2048 + place - 128:012b}"
    for place, symbol in enumerate(AC_SYMBOLS)
}
DC_TABLE = bytes([0] * 3 + [12] + [0] * 12 + list(range(12)))


def segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


def random_scans(rng, components):
    """Each is (components, first, last, bit before, bit), and together they give every bit."""

    def passes(which, first, last):
        top = int(rng.integers(3))
        return [(which, first, last, (bit + 1) * (bit < top), bit) for bit in range(top, -1, -1)]

    groupings = [[(0, 1, 2)], [(0,), (1, 2)], [(0, 2), (1,)], [(0,), (1,), (2,)]]
    groups = groupings[rng.integers(4)] if components == 3 else [(0,)]
    series = [passes(group, 0, 0) for group in groups]
    scans = [own.pop(0) for own in series]
    for component in range(components):
        cuts = sorted({1, 64, *rng.integers(1, 64, rng.integers(3)).tolist()})
        series += [passes((component,), a, b - 1) for a, b in pairwise(cuts)]
    while series := [own for own in series if own]:
        scans.append(series[rng.integers(len(series))].pop(0))
    return scans


def progressive_jpeg(rng, height, width, sampling, scans):
    """Random coefficients. `sampling` is luma's (down, across), or None for grey."""
    factors = [sampling, (1, 1), (1, 1)] if sampling else [(1, 1)]
    mcus = -(-height // (8 * factors[0][0])), -(-width // (8 * factors[0][1]))
    planes = []
    for down, across in factors:
        shape = (mcus[0] * down, mcus[1] * across, 64)
        density = rng.choice([0, 0, 0.05, 0.3, 1], (*shape[:2], 1))
        planes.append(rng.integers(-12, 13, shape) * (rng.random(shape) < density))
    frame = bytes([8, *height.to_bytes(2), *width.to_bytes(2), len(factors)])
    frame += b"".join(bytes([i + 1, 16 * a + d, 0]) for i, (d, a) in enumerate(factors))
    file = b"\xff\xd8" + segment(0xDB, bytes([0] + [3] * 64)) + segment(0xC2, frame)
    file += segment(0xC4, b"\0" + DC_TABLE + b"\x10" + AC_TABLE)
    for which, first, last, before, bit in scans:
        if len(which) > 1:
            units = [
                [
                    (i, planes[i][row * factors[i][0] + y, column * factors[i][1] + x])
                    for i in which
                    for y, x in np.ndindex(factors[i])
                ]
                for row, column in np.ndindex(mcus)
            ]
        else:
            grid = mcus if which[0] else (-(-height // 8), -(-width // 8))
            units = [[(which[0], planes[which[0]][place])] for place in np.ndindex(grid)]
        interval = int(rng.choice([0, 0, 1, 5]))
        named = [byte for i in which for byte in (i + 1, 0)]
        file += segment(0xDD, interval.to_bytes(2))
        file += segment(0xDA, bytes([len(which), *named, first, last, 16 * before + bit]))
        each = interval or len(units)
        for number, start in enumerate(range(0, len(units), each)):
            blocks = [(i, block.tolist()) for unit in units[start:][:each] for i, block in unit]
            bits = _ac(blocks, first, last, before, bit) if first else _dc(blocks, before, bit)
            bits += "1" * (-len(bits) % 8)
            file += bytes([0xFF, 0xD0 + (number - 1) % 8]) * (number > 0)
            file += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return file + b"\xff\xd9"


def _value(value):
    size = abs(value).bit_length()
    return f"{value if value > 0 else value + (1 << size) - 1:0{size}b}" if value else ""


def _dc(blocks, refines, bit):
    bits, last = "", [0, 0, 0]
    for i, block in blocks:
        value = block[0] >> bit
        gap, last[i] = _value(value - last[i]), value
        bits += str(value & 1) if refines else f"{len(gap):04b}{gap}"
    return bits


def _ac(blocks, first, last, refines, bit):
    """A run of blocks that start no further value has one symbol, and then their corrections."""
    bits, tails = "", []

    def ending():
        count = f"{len(tails):b}"[1:]
        return AC_CODES[16 * len(count)] + count + "".join(tails) if tails else ""

    for _, block in blocks:
        own, waiting, zeros, corrections = "", "", 0, ""
        for value in block[first : last + 1]:
            size = abs(value) >> bit
            if refines and size > 1:
                corrections += str(size & 1)
            elif size:
                coded = _value(size if value > 0 else -size)
                own += waiting + AC_CODES[16 * zeros + len(coded)] + coded + corrections
                waiting, zeros, corrections = "", 0, ""
            elif (zeros := zeros + 1) == 16:
                waiting, zeros, corrections = waiting + AC_CODES[0xF0] + corrections, 0, ""
        if own:
            bits, tails = bits + ending() + own, []
        if waiting or zeros or corrections:
            tails.append(_last_corrections(block[first : last + 1], bit) if refines else "")
    return bits + ending()


def _last_corrections(values, bit):
    """Those after the last value that starts in this scan."""
    sizes = [abs(value) >> bit for value in values]
    start = max((k + 1 for k, size in enumerate(sizes) if size == 1), default=0)
    return "".join(str(size & 1) for size in sizes[start:] if size > 1)

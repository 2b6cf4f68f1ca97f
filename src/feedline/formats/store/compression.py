"""The codings of one record's image and mask, each of which tf.io.decode_compressed undoes."""

import zlib
from typing import Any

from feedline.errors import ImageError, MissingExtraError
from feedline.io.file_reader import MAX_SAMPLE_BYTES, size_fault
from feedline.util.arguments import one_of

COMPRESSIONS = ("none", "gzip", "zlib", "zstd")
_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_PIECE_BYTES = 64 << 20


def compression_name(given: Any) -> str:
    """From an argument or a manifest, also in TensorFlow's spelling: "GZIP", or "" for none."""
    name = one_of("compression", str(given or "none").lower(), COMPRESSIONS)
    if name == "zstd":
        _zstandard()  # A missing library is an error before any work is done.
    return name


def compress(data: bytes | memoryview, compression: str) -> bytes | memoryview:
    if compression == "none":
        return data
    _require_within_limit(len(data))
    if compression == "zstd":
        return bytes(_zstandard().compress(data))
    return zlib.compress(data, wbits=_WINDOW_BITS[compression])


def decompress(data: bytes | memoryview, compression: str) -> bytes:
    """Raises ValueError for data that is damaged, or unpacks to more than a sample may have."""
    library = _zstandard() if compression == "zstd" else None
    damage = library.ZstdError if library else zlib.error
    try:
        if library:
            _require_within_limit(library.frame_content_size(data))
            return bytes(library.decompress(data))
        return _inflated(data, _WINDOW_BITS[compression])
    except damage as error:
        raise ValueError(f"its {compression} data is damaged ({error})") from None


def _require_within_limit(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise ImageError(f"unpacked, {size_fault(size, too_large=True)}")


def _inflated(data: bytes | memoryview, window_bits: int) -> bytes:
    stream = zlib.decompressobj(window_bits)
    piece = stream.decompress(data, _PIECE_BYTES)
    if stream.eof:
        return piece
    size = 0
    while piece:  # No header gives the size, so a large value is measured before it is kept.
        _require_within_limit(size := size + len(piece))
        piece = stream.decompress(stream.unconsumed_tail, _PIECE_BYTES)
    return zlib.decompress(data, window_bits)


def _zstandard() -> Any:
    try:
        import zstandard
    except ImportError:
        raise MissingExtraError(
            "zstd compression needs zstandard: pip install 'feedline[zstd]'"
        ) from None
    return zstandard

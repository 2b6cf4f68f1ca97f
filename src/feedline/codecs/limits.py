"""How large an image may claim to be."""

from feedline.errors import ImageError

#: The largest camera files, stitched from several exposures, have 400 million.
DEFAULT_MAX_PIXELS = 1 << 29


def require_within(height: int, width: int, max_pixels: int, bands: int = 1) -> None:
    """A pixel counts once for every four bands."""
    if height * width * -(-bands // 4) > max_pixels:
        depth = f" of {bands:,} bands" * (bands > 4)
        raise ImageError(
            f"its header states {width:,} x {height:,} pixels{depth}, over the limit of "
            f"{max_pixels:,}. Decode(max_pixels=) sets the limit"
        )

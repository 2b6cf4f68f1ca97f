"""Reading, through Pillow, every image file that the native decoder leaves."""

from feedline.imaging.picture import DEFAULT_MAX_PIXELS, Picture, require_within

__all__ = ["DEFAULT_MAX_PIXELS", "Picture", "require_within"]

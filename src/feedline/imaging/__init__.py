"""Reading every image that the native decoder leaves, and the one conversion of their pixels."""

from feedline.imaging.conversion import Conversion
from feedline.imaging.limits import DEFAULT_MAX_PIXELS, require_within
from feedline.imaging.picture import Picture
from feedline.imaging.raster import Raster

__all__ = ["DEFAULT_MAX_PIXELS", "Conversion", "Picture", "Raster", "require_within"]

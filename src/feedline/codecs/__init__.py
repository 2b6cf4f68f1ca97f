"""Reading every image that the native decoder leaves, and the one conversion of their pixels."""

from feedline.codecs.conversion import Conversion
from feedline.codecs.image_file import ImageFile
from feedline.codecs.raster import DEFAULT_MAX_PIXELS, Raster, require_within

__all__ = ["DEFAULT_MAX_PIXELS", "Conversion", "ImageFile", "Raster", "require_within"]

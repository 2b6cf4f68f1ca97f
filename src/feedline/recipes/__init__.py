"""Ready pipelines, each built from public steps. They pass `exif` and `draft` on to Decode."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

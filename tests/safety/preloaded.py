"""What the children of `isolated` would each import again."""

import importlib

from feedline.codecs.private_pillow import image_module
from feedline.formats.discovery.opening import FORMATS

for name in ("feedline.loader", "filelock", "safety.test_limits", "safety.test_vanishing"):
    importlib.import_module(name)
for name in FORMATS.values():
    importlib.import_module(f"feedline.formats.{name}")
image_module()

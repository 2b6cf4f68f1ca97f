"""All that feedline takes from Pillow's insides, chiefly a second copy of its Python modules.

Programs often set `LOAD_TRUNCATED_IMAGES` and `MAX_IMAGE_PIXELS`. Swapping them around each call
would race with the program's own threads, so we import the package again under another name.
"""

import functools
import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.util.private import require_private

_NAME = "_feedline_pillow"
_lock = threading.Lock()


@functools.cache
def image_module() -> Any:
    """The private `PIL.Image`."""
    import PIL.Image

    require_private("PIL", PIL, "_imaging", "Image._decompression_bomb_check", "Image.Image.im")
    with _lock:
        if _NAME not in sys.modules:
            spec = importlib.util.spec_from_file_location(
                _NAME, PIL.__file__, submodule_search_locations=list(PIL.__path__)
            )
            assert spec and spec.loader
            package: Any = importlib.util.module_from_spec(spec)
            # The compiled half has no such settings, and is shared.
            package._imaging = sys.modules[f"{_NAME}._imaging"] = PIL._imaging
            sys.modules[_NAME] = package
            spec.loader.exec_module(package)
        image = importlib.import_module(f"{_NAME}.Image")
        # Pillow registers its formats on first use, which is not safe from several threads.
        image.init()
        return image


def with_size_check(check: Callable[[tuple[int, int]], None]) -> Any:
    """The same, which now calls `check` wherever a header states a size, before it allocates."""
    (pillow := image_module())._decompression_bomb_check = check
    return pillow


def load_in_place(image: Any) -> NDArray[np.uint8]:
    """Lets Pillow decode into an array, since copying pixels out of it holds the GIL."""
    pixels = np.zeros((image.height, image.width, 4), np.uint8)
    image.im = image_module().frombuffer("RGBX", image.size, pixels, "raw", "RGBX", 0, 1).im
    image.load()
    return pixels[..., :3]

"""A second copy of Pillow's Python modules, whose global settings are ours alone.

Programs often set `LOAD_TRUNCATED_IMAGES` and `MAX_IMAGE_PIXELS`. Swapping them around each call
would race with the program's own threads, so we import the package again under another name.
"""

import functools
import importlib
import importlib.util
import sys
import threading
from typing import Any

_NAME = "_feedline_pillow"
_lock = threading.Lock()


@functools.cache
def image_module() -> Any:
    """The private `PIL.Image`."""
    import PIL

    with _lock:
        if _NAME not in sys.modules:
            spec = importlib.util.spec_from_file_location(
                _NAME, PIL.__file__, submodule_search_locations=list(PIL.__path__)
            )
            assert spec and spec.loader
            package: Any = importlib.util.module_from_spec(spec)
            # The compiled half has no such settings, and is shared.
            package._imaging = sys.modules[f"{_NAME}._imaging"] = importlib.import_module(
                "PIL._imaging"
            )
            sys.modules[_NAME] = package
            spec.loader.exec_module(package)
        image = importlib.import_module(f"{_NAME}.Image")
        # Pillow registers its formats on first use, which is not safe from several threads.
        image.init()
        return image

"""feedline turns stored images into training batches.

Each public name is listed in `__init__.pyi`, and imported when it is first used.
"""

# Python refuses this import once the main thread has ended, though another may still be training.
import concurrent.futures.thread  # noqa: F401

import lazy_loader

# The core is loaded now, so that a broken installation shows at once.
from feedline import _native, errors  # noqa: F401

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

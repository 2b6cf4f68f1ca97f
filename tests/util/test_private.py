"""A library that has moved a private name gives a message."""

import PIL.Image
import pytest

from feedline.codecs.private_pillow import image_module
from feedline.errors import MissingExtraError


def test_a_pillow_without_its_size_check_is_refused(monkeypatch):
    assert image_module.__wrapped__() is not PIL.Image
    monkeypatch.delattr(PIL.Image, "_decompression_bomb_check")
    with pytest.raises(MissingExtraError, match=rf"PIL {PIL.__version__} has no .*_bomb_check"):
        image_module.__wrapped__()

import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from feedline import _native

os.environ.update(
    NO_GCE_CHECK="true",
    AWS_EC2_METADATA_DISABLED="true",
    RAY_USAGE_STATS_ENABLED="0",
    NO_ALBUMENTATIONS_UPDATE="1",
    YOLO_OFFLINE="1",
    TF_CPP_MIN_LOG_LEVEL="2",
)

# A run in the background ignores SIGINT, as would its children, and tests press Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all that torch and others have imported.


@pytest.fixture(scope="session", autouse=True)
def private_cache_folder(tmp_path_factory):
    os.environ["FEEDLINE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty one, for a test that looks at what is cached."""
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets beside the checkout. CI must have it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is missing")
    return folder


@pytest.fixture(scope="module", params=_native.levels())
def simd_level(request):
    """Runs a test once for each SIMD level of this machine."""
    before = _native.level
    _native.use_level(request.param)
    yield request.param
    _native.use_level(before)

"""feedline turns stored images into training batches."""

import importlib
from typing import TYPE_CHECKING

from feedline import recipes
from feedline.converters.torchvision import from_torchvision
from feedline.converters.transformers import from_transformers
from feedline.data.arrays import from_arrays
from feedline.data.dataset import Dataset
from feedline.data.mixtures import mix
from feedline.engine.batches.padding import pad_to_batch
from feedline.errors import DataWarning, FeedlineError, SampleError, SpecError
from feedline.executors.ray.settings import Ray
from feedline.formats.discovery.opening import open
from feedline.formats.fixed_records import RecordLayout
from feedline.formats.sequences import from_sequence
from feedline.loader import Loader
from feedline.order.buckets import AspectBuckets
from feedline.order.shuffles import BlockShuffle
from feedline.pipeline import Pipeline
from feedline.spec import Spec
from feedline.steps.batch.collate import AsLists, PadToLargest
from feedline.steps.batch.map_batch import MapBatch
from feedline.steps.batch.mix import CutMix, MixUp
from feedline.steps.batch.one_hot import OneHot
from feedline.steps.batch.patches import PackPatches, PadPatches, ResizeToMultiple, ResizeToPatches
from feedline.steps.batch.text import DropCaption, Tokenize
from feedline.steps.boxes import (
    ConvertBoundingBoxFormat,
    RecordGeometry,
    SanitizeBoundingBoxes,
    to_original,
)
from feedline.steps.choice import RandomApply, RandomChoice
from feedline.steps.colour.adjust import ColorJitter, Grayscale, RandomGrayscale, RandomSolarize
from feedline.steps.colour.detection import RandomHSV, RandomPhotometricDistort
from feedline.steps.colour.distortion import ColorDistortion
from feedline.steps.colour.filters import GaussianBlur, RandomErasing
from feedline.steps.colour.values import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Normalize,
    Rescale,
    Standardize,
    SubtractMean,
    ToDtype,
)
from feedline.steps.decode import Decode
from feedline.steps.geometry.crop import (
    CenterCrop,
    CenterFraction,
    Pad,
    RandomCrop,
    RequireScale,
    RequireSize,
)
from feedline.steps.geometry.detection import (
    FixedSizeCrop,
    RandomIoUCrop,
    RandomSizeCrop,
    RandomZoomOut,
)
from feedline.steps.geometry.fit import Letterbox, ResizeToFit
from feedline.steps.geometry.flip import RandomHorizontalFlip, RandomRotate90, RandomVerticalFlip
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.geometry.random_resize import RandomResize, RandomShortestSize, ScaleJitter
from feedline.steps.geometry.random_window import RandomDistortedCrop, RandomResizedCrop
from feedline.steps.geometry.resize import Resize
from feedline.steps.geometry.warp import (
    RandomAffine,
    RandomPerspective,
    RandomRotation,
    RandomSplineWarp,
)
from feedline.steps.policies.tensorflow import TFAutoAugment, TFRandAugment
from feedline.steps.policies.torchvision import AutoAugment, RandAugment, TrivialAugmentWide
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.steps.views import Views

if TYPE_CHECKING:
    from feedline.store.indexing import build_index
    from feedline.store.prepare import prepare
    from feedline.tools.profiling.profiler import profile
    from feedline.tools.profiling.report import Profile

__version__ = "0.1.0"

# Imported on first use, which gets a training script to its first batch sooner.
_LATER = {
    "Profile": "tools.profiling.report",
    "build_index": "store.indexing",
    "prepare": "store.prepare",
    "profile": "tools.profiling.profiler",
}


def __getattr__(name: str) -> object:
    if name not in _LATER:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LATER[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_LATER]


__all__ = [
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "AsLists",
    "AspectBuckets",
    "AutoAugment",
    "BlockShuffle",
    "CenterCrop",
    "CenterFraction",
    "ColorDistortion",
    "ColorJitter",
    "ConvertBoundingBoxFormat",
    "CutMix",
    "DataWarning",
    "Dataset",
    "Decode",
    "DropCaption",
    "FeedlineError",
    "FixedSizeCrop",
    "GaussianBlur",
    "Grayscale",
    "Letterbox",
    "Loader",
    "Map",
    "MapBatch",
    "MixUp",
    "Mosaic",
    "Normalize",
    "OneHot",
    "PackPatches",
    "Pad",
    "PadPatches",
    "PadToLargest",
    "Pipeline",
    "Profile",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomDistortedCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHSV",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotate90",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSizeCrop",
    "RandomSolarize",
    "RandomSplineWarp",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Ray",
    "RecordGeometry",
    "RecordLayout",
    "RequireScale",
    "RequireSize",
    "Rescale",
    "Resize",
    "ResizeToFit",
    "ResizeToMultiple",
    "ResizeToPatches",
    "SampleError",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
    "Spec",
    "SpecError",
    "Standardize",
    "Step",
    "SubtractMean",
    "TFAutoAugment",
    "TFRandAugment",
    "ToDtype",
    "Tokenize",
    "TrivialAugmentWide",
    "Views",
    "build_index",
    "from_arrays",
    "from_sequence",
    "from_torchvision",
    "from_transformers",
    "mix",
    "open",
    "pad_to_batch",
    "prepare",
    "profile",
    "recipes",
    "to_original",
]

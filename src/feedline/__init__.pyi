# The public names. Type checkers read this file, and so does `__init__.py`.

from . import recipes as recipes
from .converters.torchvision import from_torchvision as from_torchvision
from .converters.transformers import from_transformers as from_transformers
from .data.arrays import from_arrays as from_arrays
from .data.dataset import Dataset as Dataset
from .data.mixtures import mix as mix
from .engine.batches.padding import pad_to_batch as pad_to_batch
from .errors import (
    DataWarning as DataWarning,
    FeedlineError as FeedlineError,
    SampleError as SampleError,
    SpecError as SpecError,
)
from .executors.ray.settings import Ray as Ray
from .formats.discovery.opening import open as open
from .formats.fixed_records import RecordLayout as RecordLayout
from .formats.sequences import from_sequence as from_sequence
from .loader import Loader as Loader
from .order.buckets import AspectBuckets as AspectBuckets
from .order.shuffles import BlockShuffle as BlockShuffle
from .pipeline import Pipeline as Pipeline
from .spec import Spec as Spec
from .steps.batch.collate import AsLists as AsLists, PadToLargest as PadToLargest
from .steps.batch.map_batch import MapBatch as MapBatch
from .steps.batch.mix import CutMix as CutMix, MixUp as MixUp
from .steps.batch.one_hot import OneHot as OneHot
from .steps.batch.patches import (
    PackPatches as PackPatches,
    PadPatches as PadPatches,
    ResizeToMultiple as ResizeToMultiple,
    ResizeToPatches as ResizeToPatches,
)
from .steps.batch.text import DropCaption as DropCaption, Tokenize as Tokenize
from .steps.boxes import (
    ConvertBoundingBoxFormat as ConvertBoundingBoxFormat,
    RecordGeometry as RecordGeometry,
    SanitizeBoundingBoxes as SanitizeBoundingBoxes,
    to_original as to_original,
)
from .steps.choice import RandomApply as RandomApply, RandomChoice as RandomChoice
from .steps.colour.adjust import (
    ColorJitter as ColorJitter,
    Grayscale as Grayscale,
    RandomGrayscale as RandomGrayscale,
    RandomSolarize as RandomSolarize,
)
from .steps.colour.detection import (
    RandomHSV as RandomHSV,
    RandomPhotometricDistort as RandomPhotometricDistort,
)
from .steps.colour.distortion import ColorDistortion as ColorDistortion
from .steps.colour.filters import GaussianBlur as GaussianBlur, RandomErasing as RandomErasing
from .steps.colour.values import (
    IMAGENET_MEAN as IMAGENET_MEAN,
    IMAGENET_STD as IMAGENET_STD,
    Normalize as Normalize,
    Rescale as Rescale,
    Standardize as Standardize,
    SubtractMean as SubtractMean,
    ToDtype as ToDtype,
)
from .steps.decode import Decode as Decode
from .steps.geometry.crop import (
    CenterCrop as CenterCrop,
    CenterFraction as CenterFraction,
    Pad as Pad,
    RandomCrop as RandomCrop,
    RequireScale as RequireScale,
    RequireSize as RequireSize,
)
from .steps.geometry.detection import (
    FixedSizeCrop as FixedSizeCrop,
    RandomIoUCrop as RandomIoUCrop,
    RandomSizeCrop as RandomSizeCrop,
    RandomZoomOut as RandomZoomOut,
)
from .steps.geometry.fit import Letterbox as Letterbox, ResizeToFit as ResizeToFit
from .steps.geometry.flip import (
    RandomHorizontalFlip as RandomHorizontalFlip,
    RandomRotate90 as RandomRotate90,
    RandomVerticalFlip as RandomVerticalFlip,
)
from .steps.geometry.mosaic import Mosaic as Mosaic
from .steps.geometry.random_resize import (
    RandomResize as RandomResize,
    RandomShortestSize as RandomShortestSize,
    ScaleJitter as ScaleJitter,
)
from .steps.geometry.random_window import (
    RandomDistortedCrop as RandomDistortedCrop,
    RandomResizedCrop as RandomResizedCrop,
)
from .steps.geometry.resize import Resize as Resize
from .steps.geometry.warp import (
    RandomAffine as RandomAffine,
    RandomPerspective as RandomPerspective,
    RandomRotation as RandomRotation,
    RandomSplineWarp as RandomSplineWarp,
)
from .steps.policies.tensorflow import (
    TFAutoAugment as TFAutoAugment,
    TFRandAugment as TFRandAugment,
)
from .steps.policies.torchvision import (
    AutoAugment as AutoAugment,
    RandAugment as RandAugment,
    TrivialAugmentWide as TrivialAugmentWide,
)
from .steps.python import Map as Map
from .steps.step import Step as Step
from .steps.views import Views as Views
from .store.indexing import build_index as build_index
from .store.prepare import prepare as prepare
from .tools.profiling.profiler import profile as profile
from .tools.profiling.report import Profile as Profile

__version__: str

"""Ready pipelines, each built from public steps. Each passes `exif` on to its Decode."""

from feedline.recipes.classification import deit, imagenet
from feedline.recipes.contrastive import dino, simclr, supcon
from feedline.recipes.patches import qwen2_vl, siglip2_naflex
from feedline.recipes.tensorflow import cifar10, inception, inception_voc, presto, resnet, saccader

__all__ = [
    "cifar10",
    "deit",
    "dino",
    "imagenet",
    "inception",
    "inception_voc",
    "presto",
    "qwen2_vl",
    "resnet",
    "saccader",
    "siglip2_naflex",
    "simclr",
    "supcon",
]

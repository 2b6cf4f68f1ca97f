"""Ready pipelines, each built from public steps. Each passes `exif` on to its Decode."""

from feedline.recipes.deit import deit
from feedline.recipes.imagenet import imagenet
from feedline.recipes.inception import inception, inception_voc
from feedline.recipes.presto import presto
from feedline.recipes.resnet import cifar10, resnet
from feedline.recipes.saccader import saccader
from feedline.recipes.simclr import simclr
from feedline.recipes.supcon import supcon

__all__ = [
    "cifar10",
    "deit",
    "imagenet",
    "inception",
    "inception_voc",
    "presto",
    "resnet",
    "saccader",
    "simclr",
    "supcon",
]

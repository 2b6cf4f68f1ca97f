"""Ready pipelines, each built from public steps."""

from feedline.recipes.deit import deit
from feedline.recipes.imagenet import imagenet
from feedline.recipes.presto import presto
from feedline.recipes.resnet import cifar10, resnet
from feedline.recipes.saccader import saccader
from feedline.recipes.simclr import simclr

__all__ = ["cifar10", "deit", "imagenet", "presto", "resnet", "saccader", "simclr"]

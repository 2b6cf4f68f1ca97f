"""Ready pipelines, each built from public steps."""

from feedline.recipes.imagenet import imagenet
from feedline.recipes.presto import presto
from feedline.recipes.resnet import cifar10, resnet
from feedline.recipes.saccader import saccader

__all__ = ["cifar10", "imagenet", "presto", "resnet", "saccader"]

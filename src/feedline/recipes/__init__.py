"""Ready pipelines, each built from public steps. Each passes `exif` on to its Decode."""

from feedline.recipes.classification import deit, imagenet
from feedline.recipes.contrastive import dino, simclr, supcon
from feedline.recipes.detection import detr, large_scale_jitter, multiscale, segmentation, ssd, yolo
from feedline.recipes.generation import clip, dit, siglip, super_resolution, text_to_image
from feedline.recipes.patches import qwen2_vl, siglip2_naflex
from feedline.recipes.tensorflow import cifar10, inception, inception_voc, presto, resnet, saccader

__all__ = [
    "cifar10",
    "clip",
    "deit",
    "detr",
    "dino",
    "dit",
    "imagenet",
    "inception",
    "inception_voc",
    "large_scale_jitter",
    "multiscale",
    "presto",
    "qwen2_vl",
    "resnet",
    "saccader",
    "segmentation",
    "siglip",
    "siglip2_naflex",
    "simclr",
    "ssd",
    "supcon",
    "super_resolution",
    "text_to_image",
    "yolo",
]

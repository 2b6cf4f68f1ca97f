# The public names. Type checkers read this file, and so does `__init__.py`.

from .classification import imagenet as imagenet
from .contrastive import dino as dino, simclr as simclr, supcon as supcon
from .detection import (
    detr as detr,
    large_scale_jitter as large_scale_jitter,
    multiscale as multiscale,
    segmentation as segmentation,
    ssd as ssd,
    yolo as yolo,
)
from .generation import (
    clip as clip,
    dit as dit,
    siglip as siglip,
    super_resolution as super_resolution,
    text_to_image as text_to_image,
)
from .patches import qwen2_vl as qwen2_vl, siglip2_naflex as siglip2_naflex
from .tensorflow import (
    cifar10 as cifar10,
    inception as inception,
    inception_voc as inception_voc,
    presto as presto,
    resnet as resnet,
    saccader as saccader,
)
from .vision_transformers import deit as deit

__all__: list[str]

"""Ready pipelines, each built from public steps."""

from feedline.recipes.imagenet import imagenet

__all__ = ["imagenet"]

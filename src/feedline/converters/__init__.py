"""Pipelines from the transforms of torchvision and timm, and from transformers' processors."""

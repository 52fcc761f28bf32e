"""Backbones: sequences of stages from images to feature maps."""

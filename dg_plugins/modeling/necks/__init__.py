"""Necks: modules that transform feature maps between backbone stages."""

"""Scoring and probing any model on target data, without a training config."""

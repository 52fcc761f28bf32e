"""Faster execution of a frozen model: fused convolutions, half precision and CUDA graphs."""

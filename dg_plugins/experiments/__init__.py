"""Launching, resuming, sweeping and reporting training runs."""

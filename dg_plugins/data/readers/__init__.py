"""Readers for image directories and CSV files."""

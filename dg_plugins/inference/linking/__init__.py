"""Grouping tracklets into identities."""

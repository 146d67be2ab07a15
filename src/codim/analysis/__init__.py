"""Measurements, each ending in a tidy table."""

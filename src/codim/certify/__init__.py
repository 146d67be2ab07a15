"""Exact robustness radii and certified bounds."""

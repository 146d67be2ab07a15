"""Figures 9, 12 and 15."""

"""Figures 18, 19 and 22."""

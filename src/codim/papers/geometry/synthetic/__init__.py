"""Circles and Planes: Figures 9 to 12, 15, 16, 18, 19 and 22."""

"""Figures 13, 14 and 17, and the projection attack."""

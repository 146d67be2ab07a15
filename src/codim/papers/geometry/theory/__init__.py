"""Figures 1, 3 to 8, 20 and 21, which need no training."""

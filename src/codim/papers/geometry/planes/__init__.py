"""Figures 10, 11 and 16."""

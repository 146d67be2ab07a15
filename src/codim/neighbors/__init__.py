"""Exact search: one interface over the tree, the screen and the scan."""

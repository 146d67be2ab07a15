"""Functions from a table to a Figure, in one style. Never imports torch."""

"""Norms, threats, manifolds, the theorems and the geometry of a sample. None of it imports torch."""

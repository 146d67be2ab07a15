"""Norms, manifolds, neighbour search and the theorems. Imports nothing else of codim, and never torch."""

"""Adversarial Spheres (Gilmer et al. 2018)."""

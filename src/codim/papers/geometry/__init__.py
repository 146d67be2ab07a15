"""The experiments of “On the Geometry of Adversarial Examples” (Khoury and Hadfield-Menell 2018)."""

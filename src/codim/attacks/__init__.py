"""Attacks: functions from a model and labelled points to perturbed points."""

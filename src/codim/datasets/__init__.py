"""Labelled training and test points."""

"""Losses and Accuracy."""

from . import accuracy, base, classes, targets  # noqa: F401

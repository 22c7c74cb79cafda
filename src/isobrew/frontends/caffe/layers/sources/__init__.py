"""Layers without bottoms, which bring data into a net."""

from . import files, inputs, memory  # noqa: F401

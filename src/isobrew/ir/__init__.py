"""The primitives and the scalar language. The arithmetic is defined here, and nowhere else."""

ARITHMETIC_VERSION = 1  # raised by any change to the bits that a model or a solver gives

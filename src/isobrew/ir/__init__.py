"""The primitives and the scalar language. The arithmetic is defined here, and nowhere else."""

"""Solvers: gradients, updates, tests and snapshots."""

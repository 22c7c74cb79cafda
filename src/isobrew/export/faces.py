"""The face recognition forks' layers."""

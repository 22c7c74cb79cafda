"""Data-parallel training: N workers with `iter_size` k give the bits of one with `iter_size` N x k."""

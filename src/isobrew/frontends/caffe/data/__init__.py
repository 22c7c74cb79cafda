"""Data sources, transforms and prefetching. What a batch holds depends only on the seed and its index."""

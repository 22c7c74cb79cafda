"""A net from its definition: phases, splits, blobs and shared parameters, and the programs that run it."""

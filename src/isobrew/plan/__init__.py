"""The planner: a traced program in, a list of kernels out. Nothing here changes a bit of a result."""

"""Functions: traced once for a set of shapes, then planned, bound to memory and called. It knows no model format."""

"""The model formats. Each turns its files into a graph of operations for the runtime, and knows no device."""

"""Caffe's files: definitions, weights and snapshots, in their current and older forms."""

"""The OCR forks' layers."""

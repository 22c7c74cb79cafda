"""SSD's annotated records, and its augmentation of their pictures and objects."""

"""MobileNet-YOLO."""

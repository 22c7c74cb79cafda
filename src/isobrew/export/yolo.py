"""MobileNet-YOLO's layers."""

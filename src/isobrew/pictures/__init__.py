"""Image files and resizing, by the rules of OpenCV and without it."""

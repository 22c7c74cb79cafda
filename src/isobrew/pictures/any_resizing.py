"""Resizing by any of OpenCV's interpolations, by name."""

from isobrew.ir.types import Array


def resize_by(interpolation: str, image: Array, height: int, width: int) -> Array:
    """As cv2.INTER_<interpolation>, for bytes of height x width x 1, 3 or 4 channels."""
    from . import windows  # on first use, since it imports LLVM

    windows.compile_kernels()  # even those unused: a prefetching thread that compiled one could block a fork
    if image.shape[:2] == (height, width):
        return image
    return windows.resize_window(image, (0, 0, *image.shape[:2]), (height, width), interpolation).transpose(1, 2, 0)

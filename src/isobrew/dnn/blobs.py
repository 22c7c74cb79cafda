"""Pictures made into a net's input, as OpenCV's blobFromImage does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import InputError
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import Array
from isobrew.pictures.resizing import resize, resize_floats

from .errors import raises_cv2_errors
from .layer import as_array

Scalar = float | Sequence[float] | Array  # OpenCV's: up to four numbers, of which the missing ones are 0
Size = Sequence[int]  # width and height
CV_8U, CV_32F = 0, 5


def four_numbers(given: Scalar | None, what: str) -> Array:
    numbers = as_array(0 if given is None else given, what).ravel()
    if len(numbers) > 4:
        raise InputError(f"{what} takes up to four numbers, not {len(numbers)}")
    return np.array([*numbers, 0, 0, 0, 0][:4], np.float32)


@default_float_mode()
def normalized(blob: Array, mean: Scalar, scale: Scalar) -> Array:
    """(blob - mean) * scale in place, by channel. A lone scale is every channel's, and a lone mean the first's."""
    if np.ndim(mean) or mean:
        means = four_numbers(mean, "the mean")
        if means.any() and blob.shape[1] > 4:
            raise InputError(f"a mean needs up to four channels, but the input has shape {blob.shape}")
        blob -= _by_channel(means, blob) if means.any() else 0
    if np.ndim(scale) or scale != 1:
        scales = four_numbers(scale, "the scale")
        blob *= _by_channel(scales, blob) if scales[1:].any() else scales[0]
    return blob


def _by_channel(numbers: Array, blob: Array) -> Array:
    return numbers[: blob.shape[1]].reshape(-1, *[1] * (blob.ndim - 2))


def blobFromImage(
    image: ArrayLike,
    scalefactor: Scalar = 1.0,
    size: Size | None = None,
    mean: Scalar = 0.0,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """`blobFromImages` of one picture."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


@raises_cv2_errors
def blobFromImages(
    images: Sequence[ArrayLike],
    scalefactor: Scalar = 1.0,
    size: Size | None = None,
    mean: Scalar = 0.0,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """Resizes, or with `crop` zooms and cuts out the centre; swaps red and blue; subtracts the mean; and scales."""
    pictures = [_picture(image) for image in images]
    if len({(picture.shape[2], picture.dtype) for picture in pictures}) != 1:
        raise InputError("give one or more pictures, of one type and one number of channels")
    width, height = map(int, size) if size is not None and any(size) else pictures[0].shape[1::-1]
    if min(width, height) < 1:
        raise InputError(f"pictures cannot be resized to {width}x{height}")
    if ddepth != CV_32F and (ddepth != CV_8U or pictures[0].dtype != np.uint8 or np.any(mean) or scalefactor != 1):
        raise InputError("ddepth must be CV_32F or, for bytes without a mean or a scale, CV_8U")
    channels = pictures[0].shape[2]
    blob = np.empty((len(pictures), channels, height, width), np.float32 if ddepth == CV_32F else np.uint8)
    for sample, picture in zip(blob, pictures, strict=True):
        planes = _fitted(picture, height, width, crop).transpose(2, 0, 1)
        sample[...] = planes[[2, 1, 0, 3][:channels]] if swapRB and channels > 1 else planes
    return normalized(blob, mean, scalefactor) if ddepth == CV_32F else blob


def _picture(image: ArrayLike) -> Array:
    array = as_array(image, "the picture")
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise InputError(f"a picture must be height x width, with 1, 3 or 4 channels, but this has shape {array.shape}")
    return np.atleast_3d(array)


@default_float_mode()
def _fitted(picture: Array, height: int, width: int, crop: bool) -> Array:
    resized = resize if picture.dtype == np.uint8 else resize_floats
    old = np.array(picture.shape[:2], np.float32)
    if not crop:
        return resized(picture, height, width)
    zoom = float(max(np.array([height, width], np.float32) / old))
    picture = resized(picture, round(picture.shape[0] * zoom), round(picture.shape[1] * zoom), zoom=zoom)
    top, left = (picture.shape[0] - height) // 2, (picture.shape[1] - width) // 2
    return picture[top : top + height, left : left + width]

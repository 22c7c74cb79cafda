"""Arrays to and from Caffe's messages, and pictures made ready for a net.

A picture here is height x width x channels, in RGB order, with values from 0 to 1.

Scripts rely on the modules that this one imports in Caffe. Those that are slow to import wait for their first use.
"""

import os
import urllib.request  # noqa: F401
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image  # noqa: F401
from numpy.typing import ArrayLike

from isobrew.errors import InputError
from isobrew.files import StrPath, read_bytes
from isobrew.frontends.caffe.data.datums import datum_image
from isobrew.frontends.caffe.formats.blobs import array_to_blob, blob_to_array
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.identify import identify
from isobrew.ir.types import Array

from .proto import caffe_pb2

Extents = Sequence[int] | Array
_NOT_FOR_PILLOW = ".tif", ".tiff", ".lsm", ".stk", ".dcm"


def __getattr__(name: str) -> Any:
    if name != "skimage":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import skimage.io

    return skimage


def resize(*args: Any, **kwargs: Any) -> Any:
    """scikit-image's, which is slow to import."""
    from skimage import transform

    return transform.resize(*args, **kwargs)


def zoom(*args: Any, **kwargs: Any) -> Any:
    """SciPy's, which is slow to import."""
    from scipy import ndimage

    return ndimage.zoom(*args, **kwargs)


def blobproto_to_array(blob: Message, return_diff: bool = False) -> Array:
    """A BlobProto's data or diff, in float64."""
    data = blob_to_array(blob)
    if return_diff and len(blob.diff) != data.size:
        raise InputError(f"the blob has shape {data.shape}, but its diff holds {len(blob.diff)} values")
    return np.array(blob.diff if return_diff else data, np.float64).reshape(data.shape)


def array_to_blobproto(arr: ArrayLike, diff: ArrayLike | None = None) -> Message:
    return array_to_blob(arr, diff)


def arraylist_to_blobprotovector_str(arraylist: Iterable[ArrayLike]) -> bytes:
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blob, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[Array]:
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(str).blobs]


def array_to_datum(arr: Array, label: int | None = None) -> Message:
    """A Datum of an array of channels x height x width: as bytes if it is uint8, and otherwise as floats."""
    if arr.ndim != 3:
        raise InputError(f"Incorrect array shape. A Datum is channels x height x width, not {arr.shape}")
    values = {"data": arr.tobytes()} if arr.dtype == np.uint8 else {"float_data": arr.astype(float).ravel().tolist()}
    channels, height, width = arr.shape
    return caffe_pb2.Datum(channels=channels, height=height, width=width, label=label, **values)


def datum_to_array(datum: Message) -> Array:
    """Channels x height x width, in uint8 or float64. An encoded image is decoded, to BGR if it has colour."""
    image = datum_image(datum)
    return image.astype(np.uint8 if datum.data else np.float64)


def load_image(filename: StrPath, color: bool = True) -> Array:
    """A picture in float32, with three channels or, without `color`, one. Transparency is dropped."""
    from imageio.v3 import imread as read_with
    from skimage.color import rgb2gray, rgba2rgb
    from skimage.io import imread
    from skimage.util import img_as_float

    path = os.fspath(filename)
    try:
        # Left to choose, scikit-image's reader hands some files to whichever OpenCV is installed.
        pixels = imread(path) if path.lower().endswith(_NOT_FOR_PILLOW) else read_with(path, plugin="pillow")
        image = np.atleast_3d(img_as_float(pixels))
    except (OSError, ValueError) as error:
        if os.path.isfile(filename):  # a note, since scripts catch scikit-image's own exceptions
            error.add_note(f"{filename} is {identify(read_bytes(filename)).value}, and could not be decoded")
        raise
    if image.shape[2] < 3:
        image = image[:, :, [0] * (3 if color else 1)]
    elif not color:
        image = rgb2gray(rgba2rgb(image) if image.shape[2] == 4 else image)[:, :, None]
    return np.array(image[:, :, :3], np.float32, order="C")


def resize_image(im: Array, new_dims: Extents, interp_order: int = 1) -> Array:
    """The picture at a new height and width, in float32, interpolated by splines of that order."""
    if im.ndim != 3:
        raise InputError(f"a picture must be height x width x channels, not {im.shape}")
    size = tuple(int(extent) for extent in new_dims)
    if im.shape[2] not in (1, 3):
        return np.asarray(zoom(im, (*np.divide(size, im.shape[:2]), 1), order=interp_order), np.float32)
    least, most = im.min(), im.max()
    if least == most:
        return np.full((*size, im.shape[2]), least, np.float32)
    return np.asarray(resize((im - least) / (most - least), size, interp_order) * (most - least) + least, np.float32)


def oversample(images: Sequence[Array] | Array, crop_dims: Extents) -> Array:
    """Ten crops of each picture: the four corners in reading order, the centre, and then those five mirrored."""
    height, width = (int(extent) for extent in crop_dims)
    crops: list[Array] = []
    for image in images:
        down, across = image.shape[0] - height, image.shape[1] - width
        if min(down, across) < 0:
            raise InputError(f"a picture of shape {image.shape} is too small for crops of {height} x {width}")
        origins = (0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)
        five = [image[y : y + height, x : x + width] for y, x in origins]
        crops += [*five, *(crop[:, ::-1] for crop in five)]
    return np.array(crops, np.float32)


class Transformer:
    """Turns pictures into a net's inputs, and back. `inputs` gives each input's shape, batch axis included."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, Any] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, Any] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> Array:
        """(swap(transpose(resize(data))) * raw_scale - mean) * input_scale, leaving out the steps not set."""
        size, x = self._sample_shape(in_)[1:], np.array(data, np.float32)
        if x.shape[:2] != size:
            x = resize_image(x, size)
        if (axes := self.transpose.get(in_)) is not None:
            x = x.transpose(axes)
        if (channels := self.channel_swap.get(in_)) is not None:
            x = x[list(channels)]
        for apply, setting in (np.multiply, self.raw_scale), (np.subtract, self.mean), (np.multiply, self.input_scale):
            if setting.get(in_) is not None:
                apply(x, setting[in_], out=x)
        return x

    def deprocess(self, in_: str, data: Array) -> Array:
        """Undoes `preprocess`, all but the resizing."""
        self._sample_shape(in_)
        x = np.array(data[0] if data.ndim == 4 and len(data) == 1 else data)
        for undo, setting in (np.divide, self.input_scale), (np.add, self.mean), (np.divide, self.raw_scale):
            if setting.get(in_) is not None:
                undo(x, setting[in_], out=x)
        if (channels := self.channel_swap.get(in_)) is not None:
            x = x[np.argsort(channels)]
        axes = self.transpose.get(in_)
        return x.squeeze() if axes is None else x.transpose(np.argsort(axes))

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """(2, 0, 1) puts a picture's channels first."""
        if len(order) != len(shape := self._sample_shape(in_)):
            raise InputError(f'the order {order} must list the {len(shape)} axes of one sample of "{in_}"')
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """(2, 1, 0) turns RGB into BGR."""
        if len(order) != (channels := self._sample_shape(in_)[0]):
            raise InputError(f'the order {order} must list the {channels} channel(s) of "{in_}"')
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """The factor before the mean is subtracted: 255 for a net trained on bytes."""
        self._sample_shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """A number for each channel, or a picture of channels x height x width, which is resized to fit."""
        shape, mean = self._sample_shape(in_), np.asarray(mean)
        if mean.ndim == 1:
            if len(mean) != shape[0]:
                raise InputError(f"Mean channels incompatible with input. It has {len(mean)}, not {shape[0]}")
            self.mean[in_] = mean[:, None, None]
            return
        if mean.ndim not in (2, 3):
            raise InputError(f"Mean shape invalid: {mean.shape} is not channels x height x width")
        planes = mean.reshape(-1, *mean.shape[-2:])
        if len(planes) != shape[0]:
            raise InputError(f"Mean shape incompatible with input shape. They are {mean.shape} and {shape}")
        fits = planes.shape == shape
        self.mean[in_] = mean if fits else resize_image(planes.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)

    def set_input_scale(self, in_: str, scale: float) -> None:
        """The factor after the mean is subtracted."""
        self._sample_shape(in_)
        self.input_scale[in_] = scale

    def _sample_shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise InputError(f"{name} is not one of the net inputs: {', '.join(self.inputs)}")
        return tuple(self.inputs[name])[1:]

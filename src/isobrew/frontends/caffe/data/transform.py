"""What `transform_param` does to a batch of images."""

from collections.abc import Callable, Sequence

import numpy as np

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.blobs import read_blob
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

from .random_sizes import Resizing, resizing_of
from .source import RandomStream, below


class Transform:
    """y = mirror(crop(resize(x) - mean)) * scale, in float32. Crops are random in training and central in testing."""

    takes_any_size = False  # as in NVCaffe, an image that differs in size from the mean_file gets that one's centre

    def __init__(self, settings: Message, is_training: bool, stream: RandomStream) -> None:
        if settings.HasField("mean_file") and settings.mean_value:
            raise ModelError("give mean_file or mean_value, not both")
        if settings.force_color and settings.force_gray:
            raise ModelError("give force_color or force_gray, not both")
        self.crop: int = settings.crop_size
        self.mirror: bool = settings.mirror
        self.color: bool | None = settings.force_color if settings.force_color or settings.force_gray else None
        self.mean_values = np.array(settings.mean_value, np.float32).reshape(-1, 1, 1)
        self.mean_image = _read_mean(settings.mean_file) if settings.HasField("mean_file") else None
        self._scale = np.float32(settings.scale)
        self._crops_at_random, self._stream = is_training and self.crop > 0, stream
        self._resizing = resizing_of(settings)
        self._centres_mean = bool(self._resizing and self._resizing.centres_mean)

    def __call__(self, images: Sequence[Array], index: int, describe: Callable[[int], str]) -> Array:
        """Makes the batch of that index from images of channels x height x width."""
        if self._resizing:
            images = self._resized(self._resizing, images, index, describe)
        self._check(images, describe)
        count, crop = len(images), self.crop
        words = self._stream.words("transform", index, count) if self.mirror or self._crops_at_random else None
        if crop:
            slack = np.array([image.shape[1:] for image in images]).T - crop
            corners = below(words[:2], slack + 1) if words is not None and self._crops_at_random else slack // 2
            batch = np.empty((count, len(images[0]), crop, crop), np.float32)
            for row, (top, left) in enumerate(corners.T.tolist()):
                batch[row] = images[row][:, top : top + crop, left : left + crop]
                self._subtract_mean(batch[row], images[row].shape, top, left)
        else:
            batch = np.array(images, np.float32)
            self._subtract_mean(batch, images[0].shape, 0, 0)
        if self.mean_values.size:
            batch -= self.mean_values
        if self._scale != 1:
            batch *= self._scale
        if words is not None and self.mirror:
            flipped = np.flatnonzero(below(words[2], 2))
            batch[flipped] = batch[flipped, :, :, ::-1]
        return batch

    def _resized(
        self, resizing: Resizing, images: Sequence[Array], index: int, describe: Callable[[int], str]
    ) -> list[Array]:
        blocks, resized = -(-resizing.draws // 4), []
        words = self._stream.words("resize", index, len(images) * blocks).T.reshape(len(images), -1)
        for row, image in enumerate(images):
            try:
                if image.dtype != np.uint8 or len(image) not in (1, 3, 4):
                    raise InputError("random resizing needs bytes in 1, 3 or 4 channels")
                resized.append(resizing(image.transpose(1, 2, 0), iter(words[row])).transpose(2, 0, 1))
            except InputError as error:
                raise InputError(f"{describe(row)}: {error}") from None
        return resized

    def _subtract_mean(self, cropped: Array, image: Shape, top: int, left: int) -> None:
        if (mean := self.mean_image) is not None:
            height, width = cropped.shape[-2:]
            if self._centres_mean or image != mean.shape:
                top, left = (mean.shape[1] - height) // 2, (mean.shape[2] - width) // 2
            cropped -= mean[:, top : top + height, left : left + width]

    def _mean_fits(self, mean: Shape, image: Shape) -> bool:
        if not (self._centres_mean or self.takes_any_size):
            return image == mean
        return image[0] == mean[0] and all((self.crop or image[axis]) <= mean[axis] for axis in (1, 2))

    def _check(self, images: Sequence[Array], describe: Callable[[int], str]) -> None:
        first = images[0].shape
        if len(self.mean_values) not in (0, 1, first[0]):
            raise InputError(f"{describe(0)}: it has {first[0]} channel(s), but mean_value has {len(self.mean_values)}")
        for row, image in enumerate(images):
            shape = image.shape
            if row and shape == first:
                continue
            if self.mean_image is not None and not self._mean_fits(self.mean_image.shape, shape):
                problem = f"the mean_file's is {self.mean_image.shape}"
            elif self.crop > min(shape[1:]):
                problem = f"crop_size is {self.crop}"
            elif shape[0] != first[0] or (shape != first and not self.crop):
                problem = f"that of {describe(0)}, in the same batch, is {first}"
            else:
                continue
            raise InputError(f"{describe(row)}: its shape is {shape}, but {problem}")


def _read_mean(path: str) -> Array:
    mean = read_blob(path)
    if mean.ndim not in (3, 4) or mean.shape[:-3] not in ((), (1,)):
        raise ModelError(f"{path}: a mean_file holds one image of channels x height x width, not shape {mean.shape}")
    return mean.reshape(mean.shape[-3:])

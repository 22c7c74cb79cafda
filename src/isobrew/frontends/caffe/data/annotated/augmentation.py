"""SSD's `transform_param`. Draws and boxes are worked out for a whole batch, and then the pixels on all cores."""

from collections.abc import Callable, Sequence

import numpy as np

from isobrew.errors import InputError, error_context, require
from isobrew.frontends.caffe.data.prefetch import Team
from isobrew.frontends.caffe.data.source import RandomStream
from isobrew.frontends.caffe.data.transform import Transform
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, require_memory, within

from .draws import one_of
from .fitting import Fitting, colour
from .geometry import Geometry, Layout
from .objects import COLUMNS
from .photometry import Distortions, Noise
from .sampling import Sampler

FIELDS = {
    *("scale", "mirror", "crop_size", "mean_file", "mean_value", "force_color", "force_gray", "use_gpu_transform"),
    *("crop_h", "crop_w", "resize_param", "noise_param", "distort_param", "expand_param", "emit_constraint"),
    *("further_resize_param", "cvt_bgr2rgb"),
}
DRAWS = Geometry.DRAWS + Distortions.DRAWS + 1  # for each picture; the last chooses the interpolation
BATCHES_OF_A_SIZE = 10  # with several resize_params
WORTH_A_CORE = 128 * 128  # pixels; a smaller picture loses more in passing the GIL to and fro than it gains


class Augmentation:
    """Distort, expand, sample, resize, add noise, crop and mirror; then (x - mean) * scale."""

    def __init__(
        self, settings: Message, sampler: Sampler | None, is_training: bool, stream: RandomStream, team: Team
    ) -> None:
        from isobrew.pictures import draws, windows  # on first use, since they import LLVM

        for field, _ in settings.ListFields():
            require(field.name in FIELDS, f"{field.name} in transform_param cannot be used with SSD's augmentation")
        plain = Transform(settings, is_training, stream)
        self.color, self._mean_values, self._mean_image = plain.color, plain.mean_values, plain.mean_image
        self._settings, self._stream, self.team = settings, stream, team
        self._geometry = Geometry(settings, sampler, is_training)
        self._distortions = Distortions(settings.distort_param)
        self._noise = Noise(settings.noise_param, stream) if settings.HasField("noise_param") else None
        resizings = [settings.resize_param] * settings.HasField("resize_param") + list(settings.further_resize_param)
        self.fittings = [Fitting(each) for each in resizings]
        self._chances = np.array([each.prob for each in resizings])
        if len(self.fittings) > 1:
            total = self._chances.cumsum()[-1]
            need = f"the probs of several resize_params must be shares that add up to 1, not to {total:g}"
            require(self._chances.min() >= 0 and abs(total - 1) < 0.0101, need)
        self._only_cuts = not (self.fittings or any(map(settings.HasField, ("distort_param", "expand_param"))))
        self._only_cuts &= not settings.cvt_bgr2rgb
        self._resize_window, self._uniform = windows.resize_window, draws.uniform
        draws.kernel()  # here, since a prefetching thread that compiled could block a fork
        if not self._only_cuts:
            windows.compile_kernels()

    def first_shape(self, image: Array) -> tuple[int, int, int]:
        """What the net is built for: the first `resize_param` and the crop, of a picture that nothing else changed."""
        settings, size = self._settings, np.array([image.shape[:0:-1]])
        if self.fittings:
            size = self.fittings[0].sizes(self.fittings[0].exact_sizes(size))[1]
        width, height = size[0].tolist()
        return (
            len(image),
            settings.crop_size or settings.crop_h or height,
            settings.crop_size or settings.crop_w or width,
        )

    @default_float_mode()
    def __call__(
        self, images: Sequence[Array], objects: Array, index: int, describe: Callable[[int], str]
    ) -> tuple[Array, Array]:
        """The batch of that index from images of channels x height x width, and the objects that are left."""
        count, sampler, fitting = len(images), self._geometry.sampler, self._fitting(index)
        draws = self._draw("augment", index, count, DRAWS // 4).transpose(2, 0, 1).reshape(DRAWS, count)
        trials = self._draw("trials", index, count, sampler.trials) if sampler else None
        sizes = np.array([image.shape[:0:-1] for image in images], np.int64)
        layout, objects = self._geometry.lay_out(sizes, objects, fitting, draws[: Geometry.DRAWS], trials)
        batch = self._new_batch(images, layout, describe)
        changes, orders = self._distortions.draw(draws[Geometry.DRAWS : -1])
        with error_context(describe(0)):
            fill = colour(self._mean_values.ravel(), len(images[0]), "mean_value")
        if self._settings.cvt_bgr2rgb:
            orders, fill = 2 - orders, np.concatenate([fill[2::-1], fill[3:]])
        names = fitting.interpolations if fitting else ["NEAREST"]
        windows = np.hstack([layout.window_start[:, ::-1], layout.window_size[:, ::-1]])
        choices = one_of(draws[-1], len(names))
        columns = windows, layout.resized, choices, changes, orders, layout.crop_start, layout.is_mirrored
        plans, canvas = list(zip(*(column.tolist() for column in columns), strict=True)), fill.tobytes()

        def paint(row: int) -> None:
            window, (width, height), choice, change, order, (x, y), is_mirrored = plans[row]
            if self._only_cuts:
                planes = images[row][:, window[0] : window[0] + height, window[1] : window[1] + width]
            else:
                image = images[row].transpose(1, 2, 0)
                planes = self._resize_window(image, window, (height, width), names[choice], canvas, change, order)
            planes = fitting.pad(planes) if fitting and fitting.pads else planes
            planes = self._noise(planes, index * count + row) if self._noise else planes
            self._finish(planes, y, x, batch[row], is_mirrored)

        self.team.map(paint, count, describe, batch[0, 0].size >= WORTH_A_CORE)
        return batch, objects

    def _draw(self, purpose: str, index: int, batch_size: int, count: int) -> Array:
        """A record's draws follow from the seed, the layer and its position alone."""
        require_memory(64 * batch_size * count)  # with what the samplers make of them
        return self._uniform(self._stream.seed, self._stream.stream(purpose), index * batch_size, batch_size, count)

    def _fitting(self, index: int) -> Fitting | None:
        if len(self.fittings) < 2:
            return self.fittings[0] if self.fittings else None
        draw, ends = self._stream.words("size", index // BATCHES_OF_A_SIZE, 1)[0, 0] / 2**32, self._chances.cumsum()
        return self.fittings[int(np.searchsorted(ends, draw * ends[-1], "right"))]

    def _new_batch(self, images: Sequence[Array], layout: Layout, describe: Callable[[int], str]) -> Array:
        crops = layout.crop_size.tolist()
        channels, (width, height) = len(images[0]), crops[0]
        for row, (image, (across, down)) in enumerate(zip(images, layout.padded.tolist(), strict=True)):
            if len(image) != channels:
                problem = f"it has {len(image)} channel(s), but {describe(0)} has {channels}: set force_color"
            elif image.dtype != np.uint8 and (self._noise or not self._only_cuts):
                problem = "it holds floats, and only bytes can be resized, expanded, distorted or given noise"
            elif channels not in (1, 3, 4) and not self._only_cuts:
                problem = f"it has {channels} channels, and only 1, 3 or 4 can be resized, expanded or distorted"
            elif crops[row] != crops[0]:
                problem = f"it comes to {across}x{down} pixels, but {describe(0)}, in the same batch, to"
                problem += f" {width}x{height}: add a resize_param"
            elif across < width or down < height:
                problem = f"it comes to {across}x{down} pixels, but the crop is {width}x{height}"
            else:
                continue
            raise InputError(f"{describe(row)}: {problem}")
        within(len(images) * channels * height * width, MAX_ELEMENTS, "the number of values in a batch")
        require_memory(4 * len(images) * channels * height * width)
        return np.empty((len(images), channels, height, width), np.float32)

    def _finish(self, planes: Array, top: int, left: int, out: Array, is_mirrored: bool) -> None:
        crop, mean = np.s_[:, top : top + out.shape[1], left : left + out.shape[2]], self._mean_image
        flip = np.s_[:, :, :: -1 if is_mirrored else 1]
        if mean is None:
            mean = self._mean_values if self._mean_values.size else np.zeros((1, 1, 1), np.float32)
        elif mean.shape in (planes.shape, out.shape):
            mean = (mean[crop] if mean.shape == planes.shape else mean)[flip]
        else:
            raise InputError(f"it comes to the shape {planes.shape}, but the mean_file's is {mean.shape}")
        np.subtract(planes[crop][flip], mean, out=out)
        if self._settings.scale != 1:
            out *= np.float32(self._settings.scale)


class ResizingTransform(Transform):
    """For SSD's other data layers, which resize, add noise and crop pictures that have no objects."""

    def __init__(self, settings: Message, is_training: bool, stream: RandomStream) -> None:
        super().__init__(settings, is_training, stream)
        self._augmentation = Augmentation(settings, None, is_training, stream, Team())

    def __call__(self, images: Sequence[Array], index: int, describe: Callable[[int], str]) -> Array:
        return self._augmentation(images, np.zeros((0, COLUMNS), np.float32), index, describe)[0]

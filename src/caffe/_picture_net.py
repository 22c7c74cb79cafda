"""What Classifier and Detector have in common."""

from collections.abc import Iterable, Sequence

import numpy as np

from isobrew.errors import InputError, ModelError
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.ir.types import Array

from ._net import Net
from .io import Transformer


class PictureNet(Net):
    """A net in the TEST phase, with a `transformer` that turns pictures into its first input."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: Array | None,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
    ) -> None:
        super().__init__(model_file, pb.TEST, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise ModelError(f"{model_file} has no input for pictures: use the net's deploy version")
        name = self.inputs[0]
        self.transformer = Transformer({name: self.blobs[name].shape})
        self.transformer.set_transpose(name, (2, 0, 1))
        if mean is not None:
            self.transformer.set_mean(name, mean)
        if input_scale is not None:
            self.transformer.set_input_scale(name, input_scale)
        if raw_scale is not None:
            self.transformer.set_raw_scale(name, raw_scale)
        if channel_swap is not None:
            self.transformer.set_channel_swap(name, channel_swap)

    def _isobrew_scores(self, pictures: Iterable[Array]) -> Array:
        """The first output, with a row for each picture."""
        name, prepared = self.inputs[0], []
        for picture in pictures:
            if picture.shape[2:] != (channels := self.blobs[name].channels,):
                raise InputError(
                    f"the net takes pictures of height x width x {channels}, not {picture.shape}:"
                    f" use load_image(file, color={channels != 1})"
                )
            prepared.append(self.transformer.preprocess(name, picture))
        return self.forward_all(None, **{name: np.array(prepared)})[self.outputs[0]]

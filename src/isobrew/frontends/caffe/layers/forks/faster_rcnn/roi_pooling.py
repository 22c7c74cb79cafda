"""Fast R-CNN's ROIPooling and R-FCN's PSROIPooling."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.primitives import merged, reshape
from isobrew.ir.scalar import Scalar, maximum
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.regions import (
    ceil_index,
    floor_index,
    region_average_gradient,
    region_average_pool,
    region_bins,
    region_max_pool,
    round_index,
    rounded_edges,
)
from isobrew.nn.shapes import count

ROI = 5  # image, x1, y1, x2, y2


class RegionPooling(DeviceLayer):
    """The bottoms are the features and the regions, which get no gradient."""

    bottom_count, works_in_place = (2, 2), False
    grid: Shape  # rows and columns of bins

    def edges(self, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
        """Along one axis of a region: where a bin starts, and where it has ended."""
        raise NotImplementedError

    def bins(self, call: Call) -> list[Tensor]:
        """Each bin's image, top, bottom, left and right, cut to the map. They broadcast to (R, 1, *grid)."""
        x, rois = call.bottoms
        require(x.ndim == 4 and x.size, f"its features have shape {x.shape}, but must have 4 axes and not be empty")
        require(rois.ndim > 1 and count(rois.shape, 1) == ROI, f"its regions have shape {rois.shape}, not (R, {ROI})")
        call.check_indices(1, x.shape[0], "image index", every=ROI)
        rows = reshape(rois, (rois.shape[0], ROI, 1, 1))
        return region_bins(self.edges, [rows.part(1, k, 1) for k in range(ROI)], x.shape[2:], self.grid)


@register("ROIPooling", fork=Fork.FAST_RCNN)
class ROIPooling(RegionPooling):
    """The maximum of each of a region's pooled_h by pooled_w bins, or 0 for an empty bin."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.roi_pooling_param
        self.grid, self.scale = (settings.pooled_h, settings.pooled_w), settings.spatial_scale
        require(all(self.grid), "pooled_h and pooled_w must be given and positive")
        return ()

    def edges(self, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
        return rounded_edges(self.scale, first, last, index, bins)

    def forward(self, call: Call) -> Sequence[Tensor]:
        y, call.saved["gradient"] = region_max_pool(call.bottoms[0], self.bins(call))
        return [y]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [call.saved["gradient"](*top_diffs)]


@register("PSROIPooling", fork=Fork.RFCN)
class PSROIPooling(RegionPooling):
    """Output (c, i, j) is the mean of channel (c * group_size + i) * group_size + j over bin (i, j), or 0."""

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.spec.psroi_pooling_param
        for field in "spatial_scale", "output_dim", "group_size":
            require(getattr(settings, field) > 0, f"{field} must be given and positive")
        self.grid, self.scale, self.outputs = (settings.group_size,) * 2, settings.spatial_scale, settings.output_dim
        return ()

    def edges(self, first: Scalar, last: Scalar, index: Scalar, bins: int) -> tuple[Scalar, Scalar]:
        start = round_index(first) * self.scale
        length = maximum((round_index(last) + 1) * self.scale - start, 0.1) / bins
        return floor_index(start + index * length), ceil_index(start + (index + 1) * length)

    def forward(self, call: Call) -> Sequence[Tensor]:
        bins, (x, rois), channels = self.bins(call), call.bottoms, self.outputs * count(self.grid)
        require(x.shape[1] == channels, f"its features have shape {x.shape}, but must have {channels} channels")
        shape = (rois.shape[0], self.outputs, *self.grid)
        bins = call.saved["bins"] = [merged(t.broadcast(shape), 1, 3) for t in bins]  # one for each channel
        return [reshape(region_average_pool(x, bins), shape)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [region_average_gradient(top_diffs[0], call.saved["bins"], call.bottoms[0].shape)]

"""Operators that read images where data say: GridSample and its grid, DeformConv, and the poolings of regions."""

import functools

from isobrew.errors import require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import coordinate, integers, merged, reshape
from isobrew.ir.scalar import Scalar, convert, fma, select
from isobrew.ir.tensor import Tensor, replaced
from isobrew.ir.types import FLOAT32, FLOAT64, INT32, KINDS
from isobrew.nn.aligning import RegionAlignment
from isobrew.nn.matrices import matrix_product
from isobrew.nn.regions import region_bins, region_max_pool, rounded_edges
from isobrew.nn.sampling import Border, clamped, mirrored, sampled, zeros
from isobrew.nn.shapes import checked_shape, count

from .convolution import GEOMETRY, _check_groups, _windows, _with_bias
from .index_checks import check_column

MODES = {"nearest": "nearest", "linear": "linear", "cubic": "cubic", "bilinear": "linear", "bicubic": "cubic"}


@operator("GridSample", "align_corners", choices={"mode": MODES, "padding_mode": ("zeros", "border", "reflection")})
def grid_sample(call: NodeCall) -> Tensor:
    """The grid runs from -1 to 1, and names the last axis first."""
    (x, grid), mode, is_aligned = call.tensors, MODES[call["mode"]], call["align_corners"]
    rank = x.ndim - 2
    require(
        rank > 0 and grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank),
        f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}",
    )
    require(0 not in x.shape[2:], f"its input of shape {x.shape} is empty")
    require(mode != "cubic" or rank <= 3, f"mode = cubic takes at most 3 spatial axes, but there are {rank}")
    if mode != "nearest" and x.dtype.kind != "f":
        x = converted(x, FLOAT64)

    def in_pixels(place: Scalar, extent: Scalar) -> Scalar:
        extent = convert(extent, place.kind)
        return (place + 1) / 2 * (extent - 1) if is_aligned else ((place + 1) * extent - 1) / 2

    points = reshape(grid, (x.shape[0], 1, count(grid.shape, 1, -1), rank))
    places = [
        primitives.map(in_pixels, points.at(3, rank - 1 - k), integers((), (), n)) for k, n in enumerate(x.shape[2:])
    ]
    borders: dict[str, Border] = {"zeros": zeros, "border": clamped}
    border = borders.get(call["padding_mode"], functools.partial(mirrored, not is_aligned))
    return sampled(x, places, mode, border).split(2, *grid.shape[1:-1])


@operator("AffineGrid", "align_corners", static="size")
def affine_grid(call: NodeCall) -> Tensor:
    (theta,), size = call.tensors, checked_shape(call.ints("size"))
    rank = len(size) - 2
    require(rank > 0 and theta.shape == (size[0], rank, rank + 1), f"theta of shape {theta.shape} does not fit {size}")
    shape = checked_shape((size[0], *size[2:], rank))

    def moved(so_far: Scalar, factor: Scalar, index: Scalar, extent: Scalar) -> Scalar:
        span = extent - 1 if call["align_corners"] else extent
        place = convert(2 * index + 1 - extent, KINDS[theta.dtype]) / convert(span, KINDS[theta.dtype])
        return fma(factor, select(span > 0, place, 0.0), so_far)

    *factors, y = (theta.at(2, k).arranged(shape, [0, *[None] * rank, 1]) for k in range(rank + 1))
    for axis, factor in zip(range(rank, 0, -1), factors, strict=True):
        y = primitives.map(moved, y, factor, coordinate(shape, axis), integers((), (), shape[axis]))
    return y


@operator("DeformConv", f"{GEOMETRY} group offset_group")
def deformable_convolution(call: NodeCall) -> Tensor:
    """Each tap is read linearly at an offset from its place, with zeros around the image."""
    (x, weights, offsets), mask = call.tensors[:3], call.optional(4)
    groups, shifts, kernel = call["group"], call["offset_group"], weights.shape[2:]
    (sliding, _, grid), rank = _windows(call, x, kernel), len(kernel)
    _check_groups(x, weights, groups, weights.shape[1] * groups)
    require(shifts > 0 and x.shape[1] % shifts == 0, f"offset_group {shifts} must divide the {x.shape[1]} channels")
    batch, taps = x.shape[0], count(kernel)
    for name, given, depth in ("offsets", offsets, shifts * taps * rank), ("mask", mask, shifts * taps):
        require(
            not given or given.shape == (batch, depth, *grid), f"its {name} must have shape {(batch, depth, *grid)}"
        )
    offsets, flat, places = offsets.split(1, shifts, *kernel, rank), (batch, shifts, 1, taps * count(grid)), []
    for k, (_, stride, pad, dilation) in enumerate(zip(*sliding, strict=True)):
        steps = (*replaced((0,) * rank, k, dilation), *replaced((0,) * rank, k, stride))
        pixels = integers((*kernel, *grid), steps, -pad)
        place = primitives.map(
            lambda offset, pixel: convert(pixel, offset.kind) + offset, offsets.at(2 + rank, k), pixels
        )
        places.append(reshape(place, flat))
    read = sampled(x.split(1, shifts, x.shape[1] // shifts), places, "linear", zeros)
    read = primitives.map(Scalar.__mul__, read, reshape(mask, flat)) if mask else read
    filters, depth = weights.shape[0], count(weights.shape, 1)
    y = matrix_product(
        reshape(weights, (groups, filters // groups, depth)), reshape(read, (batch, groups, depth, count(grid)))
    )
    return _with_bias(call, merged(y, 1, 2).split(2, *grid), 3)


def _regions(call: NodeCall, columns: int) -> tuple[Tensor, list[Tensor]]:
    x, rois = call.tensors[:2]
    require(x.dtype == FLOAT32, f"{call.node.type} of {x.dtype} is not supported")
    require(x.ndim == 4 and x.size, f"its input has shape {x.shape}, but must have 4 axes and not be empty")
    require(rois.ndim == 2 and rois.shape[1] == columns, f"its regions have shape {rois.shape}, not (R, {columns})")
    return x, [reshape(rois, (*rois.shape, 1, 1)).part(1, k, 1) for k in range(columns)]


@operator(
    "RoiAlign",
    "output_height output_width sampling_ratio spatial_scale",
    choices={"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
)
def region_align(call: NodeCall) -> Tensor:
    (x, corners), images, grid = _regions(call, 4), call.tensors[2], (call["output_height"], call["output_width"])
    require(
        images.shape == corners[0].shape[:1], f"batch_indices of shape {images.shape} must name each region's image"
    )
    require(min(grid) > 0 and call["sampling_ratio"] >= 0, "its output size or its sampling_ratio is out of range")
    shape = checked_shape((images.size, x.shape[1], *grid))
    if not images.size:
        return primitives.full(shape, 0)
    call.require_below(2, x.shape[0])
    from_centres = call["coordinate_transformation_mode"] == "half_pixel"
    how = RegionAlignment(grid, call["spatial_scale"], call["sampling_ratio"], from_centres, call["mode"] == "max")
    return how.pool(x, reshape(converted(images, INT32), corners[0].shape), corners)


@operator("MaxRoiPool", "pooled_shape spatial_scale")
def region_maximum(call: NodeCall) -> Tensor:
    (x, columns), grid = _regions(call, 5), call.ints("pooled_shape")
    require(len(grid) == 2 and min(grid) > 0, f"pooled_shape {grid} must be two positive extents")
    check_column(call, 1, 0, x.shape[0], signed=False)
    edges = functools.partial(rounded_edges, call["spatial_scale"])
    return region_max_pool(x, region_bins(edges, columns, x.shape[2:], grid))[0]

"""Old forms of nets and solvers, rewritten in the current one as Caffe does on loading."""

import warnings
from collections.abc import Callable

from isobrew.errors import ModelError, ModelWarning, error_context

from .schema import Message, pb
from .upgrade_deeplab import upgrade_deeplab_layer
from .upgrade_v0 import upgrade_v0_layers

_LAYER_TYPES = """
    AbsVal Accuracy ArgMax BNLL Concat ContrastiveLoss Convolution Data Deconvolution Dropout DummyData Eltwise
    EuclideanLoss Exp Flatten HDF5Data HDF5Output HingeLoss Im2col ImageData InfogainLoss InnerProduct LRN MemoryData
    MultinomialLogisticLoss MVN Pooling Power ReLU Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax Split TanH
    Threshold WindowData MatWrite Padding
"""
_SOLVER_TYPES = "SGD Nesterov AdaGrad RMSProp AdaDelta Adam"

# An old enum value, less its underscores, is the current name in capitals.
_CURRENT_NAMES = {name.upper(): name for name in (_LAYER_TYPES + _SOLVER_TYPES).split()}
_CURRENT_NAMES |= {"SOFTMAXLOSS": "SoftmaxWithLoss", "NONE": ""}

_V1_PARAM_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_DATA_PARAMS = {"Data": "data_param", "ImageData": "image_data_param", "WindowData": "window_data_param"}


def upgrade_net(net: Message, name: str, locate: Callable[[int], str]) -> list[int | None]:
    """Upgrade a net in place. `name` and `locate(index of a layer)` say in errors where the fault is.

    Returns the index that each layer had before, or None for an Input layer made from the net's `input` fields.
    """
    if net.layer and net.layers:
        raise ModelError(f'{name}: the net mixes "layer" with the older "layers"; use "layer" throughout')
    origins: list[int | None] = list(range(len(net.layer) + len(net.layers)))
    if any(layer.HasField("layer") for layer in net.layers):
        origins = list(upgrade_v0_layers(net, locate))
    for old in net.layers:
        _upgrade_v1_layer(old, net.layer.add())
    net.ClearField("layers")
    for origin, layer in zip(origins, net.layer, strict=True):
        with error_context(f'{locate(origin or 0)}: layer "{layer.name}"'):
            upgrade_deeplab_layer(layer)
    if net.input and (net.input_shape or net.input_dim):
        net.layer.insert(0, _input_layer(net, name))
        origins.insert(0, None)
    for field in "input", "input_shape", "input_dim":  # old caffemodels name inputs without giving shapes
        net.ClearField(field)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.param) == 3:
            for spec in layer.param:
                spec.lr_mult = spec.decay_mult = 0
    return origins


def upgrade_solver(solver: Message, name: str) -> None:
    """Upgrade a solver in place. Nets written inside it are left for `net_from_message`."""
    if solver.HasField("solver_type"):
        if solver.HasField("type"):
            raise ModelError(f'{name}: the solver gives both "type" and the older "solver_type"; keep only "type"')
        solver.type = _CURRENT_NAMES[pb.SolverParameter.SolverType.Name(solver.solver_type)]
        solver.ClearField("solver_type")


def _upgrade_v1_layer(old: Message, new: Message) -> None:
    for field, value in old.ListFields():
        if field.name == "type":
            known = _CURRENT_NAMES.get(pb.V1LayerParameter.LayerType.Name(value).replace("_", ""))
            new.type = pb.V1ForkType.Name.Name(value) if known is None else known
        elif field.name in _V1_PARAM_FIELDS:
            for index, item in enumerate(value):
                spec = new.param[index] if index < len(new.param) else new.param.add()
                setattr(spec, _V1_PARAM_FIELDS[field.name], item)
        else:
            new.MergeFrom(pb.LayerParameter(**{field.name: value}))
    if new.type in _DATA_PARAMS:
        source = getattr(new, _DATA_PARAMS[new.type])
        for name in "scale", "mean_file", "crop_size", "mirror":
            if source.HasField(name):
                setattr(new.transform_param, name, getattr(source, name))
                source.ClearField(name)


def _input_layer(net: Message, name: str) -> Message:
    count = len(net.input)
    if net.input_shape:
        field, needed = "input_shape", count
        shapes = net.input_shape[:count]
    else:
        field, needed = "input_dim", 4 * count
        shapes = [pb.BlobShape(dim=net.input_dim[start : start + 4]) for start in range(0, needed, 4)]
    given = len(getattr(net, field))
    mismatch = f"{name}: {field} must be given {needed} time(s) for {count} input(s), but is given {given} time(s)"
    if given < needed:
        raise ModelError(mismatch)
    if given > needed:
        warnings.warn(f"{mismatch}; the rest are ignored, as in Caffe", ModelWarning, stacklevel=2)
    return pb.LayerParameter(name="input", type="Input", top=net.input, input_param={"shape": shapes})

"""A prototxt and its weights as a net for inference."""

from isobrew.devices.base import Device
from isobrew.errors import ModelError
from isobrew.files import StrPath
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.ir.arithmetic import Arithmetic

from .net import Net
from .weights import load_weights
from .wiring import select_layers


def open_for_inference(
    model: StrPath, weights: StrPath | None, device: Device, arithmetic: Arithmetic, allow_python: bool
) -> Net:
    definition, state = read_net(model, weights), pb.NetState(phase=pb.TEST)
    for spec, where in select_layers(definition, state):
        if spec.type == "Python" and not allow_python:
            raise ModelError(
                f'{where}: a Python layer runs the code of the module "{spec.python_param.module}"; '
                "if you trust it, pass --allow-python to the command, or allow_python=True to isobrew.load"
            )
    net = Net(definition, state, lambda: device, 0, device.real, arithmetic=arithmetic, inference=True)
    if weights is not None:
        load_weights(net, weights)
    return net

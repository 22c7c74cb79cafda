"""Runs a program with each value in an allocation of its own, so that a kernel that strays from one is seen."""

from types import SimpleNamespace
from unittest import mock

from isobrew.devices.memory import Buffer
from isobrew.plan import stages

SPACING = 2**32


def compile_apart(device, program, allocate=None):
    """Stands in for `device.compile`. `allocate` gives a Buffer of so many bytes."""
    buffers = []

    def spread(uses, *_):
        values = list(dict.fromkeys(value for values in uses for value in values))
        buffers.extend((allocate or device.allocate)(value.size * value.dtype.itemsize) for value in values)
        return {value: SPACING * i for i, value in enumerate(values, len(buffers) - len(values))}, 0

    with mock.patch.object(stages, "allocate", spread), mock.patch.object(device, "cores", None):
        plan = device.plan(program)
    literals = {value: device.upload(array, value.dtype).buffer for value, array in plan.literals.items()}

    def moved(place):
        buffer, start, *rest = place
        if isinstance(buffer, stages.Arena):
            index, start = divmod(start, SPACING // place.dtype.itemsize)
            buffer = buffers[index]
        return type(place)(buffer if isinstance(buffer, Buffer) else literals[buffer], start, *rest)

    def rebound(kernel):
        if matmul := kernel.matmul:
            left, right = (factor._replace(region=moved(factor.region)) for factor in matmul[:2])
            if units := matmul.units:
                units = units._replace(factor=units.factor._replace(region=moved(units.factor.region)))
            matmul = matmul._replace(left=left, right=right, units=units)
        return kernel._replace(regions=tuple(map(moved, kernel.regions)), matmul=matmul)

    kernels = [rebound(kernel) for kernel in plan.setup.kernels + plan.main.kernels]
    return SimpleNamespace(run=device.bind(kernels, lambda region: region.buffer), outputs=[*map(moved, plan.outputs)])

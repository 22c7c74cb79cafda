"""Puts outputs in the buffers that the program's caller has for them, so that they need no copy afterwards."""

from collections.abc import Container

from isobrew.ir.extent import stays_equal
from isobrew.ir.tensor import Value

from .aliasing import Aliasing
from .kernels import Region
from .program import Program


def destinations(program: Program, aliasing: Aliasing, *elsewhere: Container[Value]) -> dict[Value, Region]:
    """For each output that is as large as the value whose memory it is in, unless that has a place elsewhere."""
    found: dict[Value, Region] = {}
    for position, buffer in program.destinations.items():
        tensor = program.outputs[position]
        root = aliasing[tensor.value].root
        if not any(root in values for values in (found, *elsewhere)) and stays_equal(root.size, tensor.size):
            found[root] = Region(buffer, 0, root.dtype)
    return found

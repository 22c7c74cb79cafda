"""What the programs share."""

import hashlib
import runpy
import sys

import numpy as np


def numbers(*shape):
    return np.random.RandomState(sum(shape)).randint(-999, 999, shape).astype(np.float32) / 256


def show(name, array):
    array = np.ascontiguousarray(array)
    print(name, array.dtype, array.shape, hashlib.sha256(array.tobytes()).hexdigest()[:16])


def command(line):
    """`python -m isobrew`, without the time that a new process takes. Returns the exit status."""
    sys.argv = ["isobrew", *line.split()]
    try:
        runpy.run_module("isobrew", run_name="__main__")
    except SystemExit as end:
        return end.code

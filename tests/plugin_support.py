"""Layer types that last for one test."""

import runpy
from pathlib import Path

import pytest

from isobrew import extend
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

EXAMPLE = Path(__file__).parents[1] / "examples" / "correlation"


@pytest.fixture(autouse=True)
def own_types():
    built_in = dict(LAYER_TYPES)
    yield
    LAYER_TYPES.clear()
    LAYER_TYPES.update(built_in)


def define(name="Own", **members):
    return extend.register(name)(type(name, (extend.Layer,), {"__module__": "mine", **members}))


def add_example():
    runpy.run_path(str(EXAMPLE / "isobrew_correlation.py"))

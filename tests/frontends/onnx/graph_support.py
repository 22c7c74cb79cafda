"""Models from ONNX's text form, held against ONNX Runtime."""

import contextlib
from unittest import mock

import numpy as np
import onnx
import pytest

import isobrew
from isobrew.runtime.variants import Variants


def numbers(*shape):
    return np.random.default_rng(shape).integers(-999, 999, shape).astype(np.float32) / 512


def parsed(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]> net {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def assert_alike(got, expected):
    if isinstance(expected, list):
        assert isinstance(got, list)
        for pair in zip(got, expected, strict=True):
            assert_alike(*pair)
    elif expected is None:
        assert got is None
    else:
        np.testing.assert_allclose(got, expected, 1e-5, 1e-6, strict=True)


def check(proto, *feeds):
    """One loaded model takes all the feeds, each a tuple of its inputs. Returns it."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session, model = onnxruntime.InferenceSession(proto.SerializeToString(), options), isobrew.load(proto)
    for feed in feeds:
        arrays = (x if isinstance(x, list | None) else np.asarray(x) for x in feed)
        named = {given.name: x for given, x in zip(proto.graph.input, arrays, strict=False)}
        assert_alike(list(model(**named).values()), session.run(None, named))
    return model


@contextlib.contextmanager
def tracing_nothing():
    with mock.patch.object(Variants, "_new", side_effect=AssertionError("it traces again")):
        yield

"""The door beside ONNX Runtime. A test that takes `rt` must hold for both."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ort_support import FEED, K, X, content, graph

import isobrew
from isobrew import ort

errors = ort.capi.onnxruntime_pybind11_state


@pytest.fixture(params=["isobrew.ort", "onnxruntime"])
def rt(request):
    return pytest.importorskip(request.param)


@pytest.fixture
def session(rt):
    return rt.InferenceSession(content(), providers=["CPUExecutionProvider"])


def assert_results(found, *wanted):
    for got, expected in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_model_is_described(session):
    found = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    assert [[(each.name, each.type, each.shape) for each in listed] for listed in found] == [
        [("x", "tensor(float)", ["batch", None, 2]), ("k", "tensor(int64)", [1])],
        [("y", "tensor(float)", ["batch", None, 2]), ("z", "tensor(int64)", [1])],
        [("w", "tensor(float)", [1])],
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.version, meta.description) == ("maker", "scaling", 3, "about")
    assert (meta.domain, meta.custom_metadata_map) == ("here", {"character": "abc"})
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


def test_outputs_come_as_asked(rt, session):
    assert_results(session.run(None, FEED), 2 * X, -K)
    assert_results(session.run([], {"x": X.tolist(), "k": [5]}, rt.RunOptions()), 2 * X, -K)
    assert_results(session.run(["z", "y", "z"], FEED), -K, 2 * X, -K)
    assert_results(session.run(["y"], FEED | {"w": np.float32([3])}), 3 * X)
    assert_results(session.run(["y"], FEED | {"x": X[:, ::-2]}), 2 * X[:, ::-2])


@pytest.mark.parametrize(
    ("names", "feed", "words"),
    [
        (None, FEED | {"q": K}, "Invalid input name: q"),
        (["q"], FEED, "Invalid output name"),
        (None, FEED | {"x": X.astype(float)}, r"Unexpected input data type.*tensor\(double\)"),
        (None, FEED | {"k": K.astype(np.int32)}, "Unexpected input data type"),
        (None, FEED | {"x": X[0]}, "Invalid rank for input: x"),
        (None, FEED | {"k": np.tile(K, 2)}, "invalid dimensions for input: k"),
    ],
)
def test_a_wrong_argument_is_refused(rt, session, names, feed, words):
    with pytest.raises(rt.capi.onnxruntime_pybind11_state.InvalidArgument, match=words):
        session.run(names, feed)
    with pytest.raises(ValueError, match=r"Required inputs \(\['k'\]\)"):
        session.run(None, {"x": X})


def test_an_index_out_of_range_is_an_invalid_argument(rt):
    session = rt.InferenceSession(graph("(float[2] x, int64[1] k) => (float[1] y) { y = Gather(x, k) }"))
    with pytest.raises(rt.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"x": X[0, 0], "k": K})


def test_a_file_is_read_whatever_its_name(rt, tmp_path):
    errors, path = rt.capi.onnxruntime_pybind11_state, tmp_path / "model.bin"
    with pytest.raises(errors.NoSuchFile):
        rt.InferenceSession(path)
    path.write_bytes(content()[:-30])
    with pytest.raises(errors.InvalidProtobuf):
        rt.InferenceSession(str(path))
    path.write_bytes(content())
    assert_results(rt.InferenceSession(path).run(None, FEED), 2 * X, -K)
    with pytest.raises(TypeError):
        rt.InferenceSession(3)


def test_what_isobrew_lacks_is_named():
    with pytest.raises(errors.NotImplemented, match="Frobnicate"):
        ort.InferenceSession(graph("(float[2] x) => (float[2] y) { y = other.Frobnicate(x) }"))
    with pytest.raises(errors.InvalidGraph, match="nowhere"):
        ort.InferenceSession(graph("(float[2] x) => (float[2] y) { y = Neg(nowhere) }"))
    with pytest.raises(isobrew.Error, match="initializers"):
        ort.SessionOptions().add_initializer("w", None)


def test_sequences_and_optionals(rt):
    session = rt.InferenceSession(
        graph("""(seq(float[n]) s, optional(float[2]) o) => (seq(float[n]) t, bool has) {
            k = Constant<value_int = 0>()  t = SequenceErase(s, k)  has = OptionalHasElement(o) }""")
    )
    assert [each.type for each in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    rest, has = session.run(None, {"s": list(X[0])})
    assert_results([*rest, has], *X[0, 1:], np.array(False))


def test_options(rt, tmp_path):
    options = rt.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(tmp_path / "copy.onnx")
    options.graph_optimization_level = rt.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = rt.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 1)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    session = rt.InferenceSession(content(), sess_options=options)
    assert session.get_inputs()[0].shape == [1, None, 2]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert_results(rt.InferenceSession(tmp_path / "copy.onnx").run(None, FEED), 2 * X, -K)
    stop = rt.RunOptions()
    stop.terminate = True
    with pytest.raises(rt.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        session.run(None, FEED, stop)


def test_providers_are_devices(monkeypatch):
    monkeypatch.delenv("ISOBREW_DEVICE", raising=False)
    monkeypatch.setattr("isobrew.devices.gpu.device_count", lambda kind: 2)
    assert (ort.get_available_providers()[0], ort.get_device()) == ("CUDAExecutionProvider", "GPU")
    assert ort.providers.choose([("CUDAExecutionProvider", {"device_id": 1})], None).device == "cuda:1"
    assert ort.providers.choose(["OpenCLExecutionProvider"], [{"device_id": "1"}]).device == "opencl:1"
    monkeypatch.setattr("isobrew.devices.gpu.device_count", lambda kind: 0)
    assert (ort.get_available_providers(), ort.get_device()) == (["CPUExecutionProvider"], "CPU")
    with pytest.warns(UserWarning, match="no CUDAExecutionProvider"):
        session = ort.InferenceSession(content(), providers=["CUDAExecutionProvider"])
    assert (session.get_providers(), session._model.device) == (["CPUExecutionProvider"], "cpu")
    monkeypatch.setenv("ISOBREW_DEVICE", "reference")
    session.set_providers(["CPUExecutionProvider"])
    assert session._model.device == "reference"


def test_threads_get_their_own_results(session):
    def work(k):
        return session.run(["y"], FEED | {"x": np.full((2, 2 + k % 3, 2), k, np.float32)})[0]

    with ThreadPoolExecutor(4) as pool:
        for k, y in enumerate(pool.map(work, range(60))):
            assert_results([y], np.full((2, 2 + k % 3, 2), 2 * k, np.float32))


def test_run_async_calls_back():
    session, calls = ort.InferenceSession(content()), queue.Queue()
    session.run_async(["z"], FEED, lambda *arguments: calls.put(arguments), "mine")
    assert calls.get(timeout=60) == ([-K], "mine", "")
    session.run_async(["q"], FEED, lambda *arguments: calls.put(arguments), "mine")
    assert "Invalid output name" in calls.get(timeout=60)[2]


def test_values(rt, session):
    x = X.copy()
    value = rt.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([1, 3, 2], "tensor(float)", 1)
    assert (value.device_name(), value.is_tensor(), value.data_ptr()) == ("cpu", True, x.ctypes.data)
    value.update_inplace(X + 1)
    (y,) = session.run_with_ort_values(["y"], {"x": value, "k": rt.OrtValue.ortvalue_from_numpy(K)})
    assert_results([y.numpy(), x], 2 * X + 2, X + 1)


def test_dlpack_shares_memory():
    x = X.copy()
    assert np.shares_memory(np.from_dlpack(ort.OrtValue.from_dlpack(x)), x)


def test_binding_reads_and_writes_the_callers_memory(rt, session):
    x, y, binding = X.copy(), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("k", K)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_results([y, *binding.copy_outputs_to_cpu()], 2 * x, -K, 2 * x)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("y", held := rt.OrtValue.ortvalue_from_shape_and_type([1, 3, 2], np.float32))
    session.run_with_iobinding(binding)
    assert_results([held.numpy(), *(value.numpy() for value in binding.get_outputs())], 2 * x, 2 * x)
    binding.bind_ortvalue_output("y", rt.OrtValue.ortvalue_from_shape_and_type([1, 2, 2], np.float32))
    with pytest.raises(Exception, match=r"(?i)shape"):
        session.run_with_iobinding(binding)


def test_values_stay_on_the_gpu():
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        pytest.skip("there is no CUDA device")
    import cupy

    session = ort.InferenceSession(content(), providers=["CUDAExecutionProvider"])
    x, y, binding = cupy.asarray(X), cupy.zeros(X.shape, np.float32), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data.ptr)
    binding.bind_ortvalue_input("k", ort.OrtValue.ortvalue_from_numpy(K, "cuda", 0))
    binding.bind_ortvalue_output("y", ort.OrtValue.from_dlpack(y))
    binding.bind_output("z", "cuda")
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cuda"]
    assert_results([y.get(), cupy.from_dlpack(binding.get_outputs()[1]).get()], 2 * X, -K)
    assert_results(session.run(None, {"x": ort.OrtValue.from_dlpack(x), "k": K}), 2 * X, -K)

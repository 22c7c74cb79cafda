"""`Net` by itself: right values, the engine's bits, weights, devices and errors."""

import concurrent.futures
import pickle
import warnings

import numpy as np
import pytest
from dnn_support import (
    BRANCHING,
    BRANCHING_WEIGHTS,
    CLASSIFIER,
    CLASSIFIER_WEIGHTS,
    DETECTOR_WEIGHTS,
    INPUT,
    X,
    caffemodel,
    cv2,
    detector,
    layer,
    needs_opencv,
    read,
    save,
    seeded,
)
from support import assert_same_bits, why_missing

import isobrew
from isobrew import dnn


def run(net, *names):
    net.setInput(X)
    return net.forward(*names)


def test_the_bits_are_those_of_the_other_doors(tmp_path, device):
    files = save(tmp_path, BRANCHING, BRANCHING_WEIGHTS)
    expected = isobrew.load(*files, outputs=["features", "prob"], device="reference")(X)
    net = dnn.readNetFromCaffe(*files)
    assert_same_bits(run(net, "softmax"), expected["prob"])
    for got, name in zip(net.forward(["drop", "softmax"]), expected, strict=True):
        assert_same_bits(got, expected[name])
    assert net._engine.device().name == device.name


def test_layers_are_listed_by_opencvs_rules():
    net = read(BRANCHING, BRANCHING_WEIGHTS)
    assert net.getLayerNames() == ("features", "act", "drop", "halves", "act_1", "fc", "softmax", "hush")
    assert net.getUnconnectedOutLayers().tolist() == [7, 8]
    assert [net.getLayerId(name) for name in ("_input", "features", "conv", "prob")] == [0, 1, 1, -1]


def test_a_layer_in_place_hides_no_output():
    before, after = run(read(BRANCHING, BRANCHING_WEIGHTS), ["features", "act"])
    assert before.min() < 0
    assert_same_bits(after, np.maximum(before, 0))


def test_a_net_may_end_in_silence():
    net = read(BRANCHING, BRANCHING_WEIGHTS)
    assert_same_bits(run(net), net.forward("act_1"))


def test_inputs_and_outputs_are_the_callers_own():
    net, x = read(INPUT + layer("same", "Power", "data", "y")), X.copy()
    net.setInput(x)
    x[...] = 0
    first = net.forward()
    net.setInput(x)
    assert not net.forward().any()
    assert_same_bits(first, X)


def test_a_named_input_is_scaled_after_its_mean_is_subtracted():
    net = read('input: "a" input: "b"' + layer("sum", "Eltwise", "a b", "sum"))
    net.setInput(np.ones((1, 2, 1, 1)))
    net.setInput(np.array([10, 20], np.uint8).reshape(1, 2, 1, 1), "b", scalefactor=0.5, mean=(2, 4))
    assert net.forward().ravel().tolist() == [5, 9]


def test_the_input_may_change_its_size():
    net = read(BRANCHING, BRANCHING_WEIGHTS)
    alone = run(net, "softmax")
    net.setInput(np.concatenate([-X, X]))
    assert_same_bits(net.forward("softmax")[1:], alone)


def test_detections_are_padded_with_zeros():
    net = read(detector(), DETECTOR_WEIGHTS)
    net.setInput(np.concatenate([X, -X]))
    (rows,) = net.forward()[0]
    found = rows[:, 2] > 0
    assert rows.shape == (60, 7) and 2 < found.sum() < 60 and found[: found.sum()].all() and not rows[~found].any()
    assert_same_bits(run(read(detector(2), DETECTOR_WEIGHTS)), np.zeros((1, 1, 30, 7)))


def test_weights_that_the_file_lacks_can_be_set_as_colorization_does():
    text = INPUT + layer("heat", "Scale", "data", "heat")
    net = read(text + layer("ab", "Convolution", "heat", "ab", "convolution_param { num_output: 2 kernel_size: 1 }"))
    with pytest.raises(isobrew.ModelError, match=r'prototxt:2: layer "heat": it has no weights'):
        run(net)
    net.getLayer(net.getLayerId("heat")).blobs = [np.full([1, 3], 2, np.float32)]
    net.getLayer("ab").blobs = [np.eye(3)[1:].reshape(2, 3, 1, 1)]  # and no bias, whatever the prototxt implies
    assert_same_bits(run(net), 2 * X[:, 1:])


def test_weights_set_after_a_pass_count_and_copies_do_not():
    net = read(CLASSIFIER, CLASSIFIER_WEIGHTS)
    before = run(net)
    net.getParam("fc")[...] = net.getLayer("fc").blobs[0][...] = 0
    assert_same_bits(net.forward(), before)
    net.setParam("fc", 0, np.zeros((5, 144)))
    assert_same_bits(net.forward()[0], CLASSIFIER_WEIGHTS["fc"][1])
    net.getLayer(1).blobs = CLASSIFIER_WEIGHTS["fc"]
    assert_same_bits(net.forward(), before)


def test_weights_of_the_wrong_shape_are_refused_until_mended():
    net = read(CLASSIFIER, CLASSIFIER_WEIGHTS)
    right = net.getParam(1)
    net.setParam(1, 0, right.T)
    with pytest.raises(isobrew.ModelError, match=r'"fc": its blob 0 has shape \(144, 5\), but the input calls for'):
        run(net)
    net.setParam(1, 0, right)
    assert run(net).shape == (1, 5)


@pytest.mark.parametrize("convert", [bytes, bytearray, memoryview, lambda content: np.frombuffer(content, np.uint8)])
def test_any_buffer_will_do(convert):
    text, weights = convert(b"\xef\xbb\xbf" + CLASSIFIER.replace("\n", "\r\n").encode()), caffemodel(CLASSIFIER_WEIGHTS)
    expected = run(read(CLASSIFIER, CLASSIFIER_WEIGHTS))
    assert_same_bits(run(dnn.readNetFromCaffe(text, convert(weights))), expected)
    assert_same_bits(run(dnn.readNet("caffe", convert(weights), text)), expected)
    assert_same_bits(run(dnn.readNet(framework="Caffe", bufferModel=convert(weights), bufferConfig=text)), expected)


def test_read_net_takes_caffes_files_in_either_order(tmp_path):
    prototxt, weights = save(tmp_path, CLASSIFIER, CLASSIFIER_WEIGHTS)
    (other := tmp_path / "deploy.txt").write_text(CLASSIFIER)
    (unmarked := tmp_path / "weights.bin").write_bytes(caffemodel(CLASSIFIER_WEIGHTS))
    expected = run(dnn.readNetFromCaffe(prototxt=prototxt, caffeModel=weights))
    for files in (weights, prototxt), (prototxt, weights), (other, weights), (unmarked, other, "caffe"):
        assert_same_bits(run(dnn.readNet(*files)), expected)
    assert dnn.readNet(prototxt).getLayer(1).blobs == ()


def test_an_unknown_field_is_passed_over_with_one_warning():
    text = INPUT + "owner: 'me'\n" + layer("a", "ReLU", "data", "a", "\nrelu_param { negative_slop: 2 } more { x: 1 }")
    with pytest.warns(isobrew.ModelWarning) as caught:
        net = read(text)
    (message,) = (str(warning.message) for warning in caught)
    assert 'line 4, "negative_slop" in ReLUParameter; did you mean "negative_slope"?' in message
    assert 'line 2, "owner" in NetParameter' in message and caught[0].filename.endswith("dnn_support.py")
    assert_same_bits(run(net), np.maximum(X, 0))


def test_a_field_that_opencv_would_act_on_is_not_passed_over():
    with pytest.warns(isobrew.ModelWarning):
        net = read(INPUT + layer("n", "Normalize", "data", "n", "norm_param { p: 1 }"))
    with pytest.raises(isobrew.ModelError, match='does not have OpenCV\'s setting "p"'):
        run(net)


def test_the_profile_divides_the_pass_among_the_layers():
    net = read(detector(), DETECTOR_WEIGHTS)
    assert net.getPerfProfile()[0] == 0
    before = run(net)
    total, ticks = net.getPerfProfile()
    by_name = dict(zip(net.getLayerNames(), ticks, strict=True))
    assert isinstance(total, int) and ticks.sum() == pytest.approx(total, abs=len(ticks) + 1)
    assert by_name["loc"] > 0 and by_name["conf"] > 0 and by_name["found"] > 0 and ticks.min() >= 0
    assert_same_bits(net.forward(), before)


def test_flops_count_the_products():
    net = read(BRANCHING, BRANCHING_WEIGHTS)
    assert net.getFLOPS(1, (2, 3, 6, 8)) == 2 * (2 * 4 * 4 * 6) * 27
    assert net.getFLOPS([(1, 3, 6, 8)]) == 2 * (4 * 4 * 6 * 27 + 5 * 48)


@pytest.mark.parametrize(("backend", "target"), [("CUDA", "CUDA"), ("CUDA", "CUDA_FP16"), ("OPENCV", "MYRIAD")])
def test_a_target_is_a_device_or_else_the_cpu_with_a_warning(backend, target):
    net = read(CLASSIFIER, CLASSIFIER_WEIGHTS)
    expected, has_device = run(net), backend == "CUDA" and not why_missing("cuda")
    net.setPreferableBackend(getattr(dnn, f"DNN_BACKEND_{backend}"))
    net.setPreferableTarget(getattr(dnn, f"DNN_TARGET_{target}"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_same_bits(net.forward(), expected)
    assert net._engine.device().name == ("cuda:0" if has_device else "cpu")
    assert sum("running on the CPU" in str(warning.message) for warning in caught) == (not has_device)


def test_the_opencl_target_takes_an_opencl_gpu(monkeypatch):
    if reason := why_missing("opencl"):
        pytest.skip(reason)
    monkeypatch.setattr("isobrew.devices.gpu.opencl.is_gpu", lambda device: True)
    net = read(CLASSIFIER, CLASSIFIER_WEIGHTS)
    expected = run(net)
    net.setPreferableTarget(dnn.DNN_TARGET_OPENCL_FP16)
    assert_same_bits(net.forward(), expected)
    assert net._engine.device().name == "opencl:0"


@needs_opencv
def test_opencvs_thread_count_is_kept_to(monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 1)
    run(net := read(CLASSIFIER, CLASSIFIER_WEIGHTS))
    assert net._engine.device().threads == 1


def test_threads_may_share_a_net():
    net = read(BRANCHING, BRANCHING_WEIGHTS)
    names = ["features", "softmax", "halves"] * 20
    net.setInput(X)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        for got, name in zip(pool.map(net.forward, names), names, strict=True):
            assert_same_bits(got, net.forward(name))


def fed(x):
    net = read(CLASSIFIER, CLASSIFIER_WEIGHTS)
    net.forward(net.setInput(X))
    net.setInput(x)
    return net


MISTAKES = {
    "missing.prototxt: no such file": lambda: dnn.readNetFromCaffe("missing.prototxt"),
    "are the two arguments swapped": lambda: dnn.readNetFromCaffe(caffemodel(CLASSIFIER_WEIGHTS), CLASSIFIER.encode()),
    "this is a solver definition": lambda: read('net: "x"\nbase_lr: 0.1'),
    "Git LFS pointer": lambda: dnn.readNetFromCaffe(CLASSIFIER.encode(), b"version https://git-lfs.github.com/"),
    "this is a saved web page": lambda: read("<!DOCTYPE html><html>a: b</html>"),
    "closing brace": lambda: read(BRANCHING.replace("}\n", "\n", 2)),
    "must be a path or a file's bytes": lambda: dnn.readNetFromCaffe(3),
    'bottom "x" is not a top': lambda: read(INPUT + layer("a", "ReLU", "x", "a")),
    'top "data" already exists': lambda: read(
        INPUT + layer("a", "ReLU", "data", "a") + layer("b", "ReLU", "a", "data")
    ),
    "unknown layer type.*registerLayer": lambda: run(read(INPUT + layer("a", "Odd", "data", "a"))),
    "runs no Python layer": lambda: run(
        read(INPUT + layer("a", "Python", "data", "a", 'python_param { module: "x" }'))
    ),
    "deploy definition": lambda: run(read(INPUT + layer("a", "Data", "", "a"))),
    'input "data" has not been set': lambda: read(CLASSIFIER, CLASSIFIER_WEIGHTS).forward(),
    'no input "image"; its inputs are data': lambda: read(CLASSIFIER).setInput(X, "image"),
    "is None, as cv2.imread gives": lambda: fed(None),
    "the input is empty": lambda: fed(np.zeros((0, 3, 6, 8))),
    r'cannot take "data" of shape \(1, 3, 6, 9\)': lambda: fed(*seeded((1, 3, 6, 9))).forward(),
    'no layer "prob"; that is a blob, which layer "softmax" writes': lambda: run(read(BRANCHING), "prob"),
    "no layer of id -1": lambda: read(CLASSIFIER).getLayer(-1),
    "so no blob 2": lambda: read(CLASSIFIER, CLASSIFIER_WEIGHTS).getParam("fc", 2),
    "must be a list of arrays": lambda: setattr(read(CLASSIFIER).getLayer(1), "blobs", X),
    "no target with the number 99": lambda: read(CLASSIFIER).setPreferableTarget(99),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_isobrews_error_and_opencvs(message):
    with pytest.raises(isobrew.Error, match=message) as caught:
        MISTAKES[message]()
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert isinstance(error, cv2.error if cv2 else isobrew.Error) and error.msg == str(caught.value)

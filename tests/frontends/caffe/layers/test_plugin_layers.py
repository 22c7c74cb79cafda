"""A plugin's class: its settings, blobs and methods, and what its author is told about a mistake."""

import pickle
import sys

import numpy as np
import pytest
from google.protobuf import text_format
from layer_support import Case, apply, build, check_gradients, net_from, run_pass
from plugin_support import define, own_types  # noqa: F401

import caffe
import isobrew
from isobrew import ModelError, dnn, extend
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES, NAMESAKES, namesake

PROTO = """
    optional GainParameter gain_param = 7;  // a comment
    optional LossParameter loss_param = 101;
    /* another */
    message GainParameter {
      enum Mode { ADD = 0; MULTIPLY = 3; }
      message Range { optional sint32 low = 1 [default = -2]; }
      optional Mode mode = 1 [default = MULTIPLY];
      optional float factor = 2 [default = 1e-1];
      repeated uint32 axis = 3 [packed = true];
      optional string note = 4 [default = "a;\\n// b"];
      optional bool on = 5 [default = true];
      optional FillerParameter filler = 6;
      optional Range range = 7;
      optional PoolingParameter.PoolMethod pool = 8 [default = AVE];
    }
"""
INPUT = 'input: "x" input_shape { dim: [2, 3] }\n'
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def define_gain(name="Gain"):
    @extend.register(name)
    class Gain(extend.Layer):
        proto = PROTO

        def setup(self, shape):
            return [extend.Parameter(shape[1:], self.gain_param.filler)]

        def forward(self, x, gain):
            p = self.gain_param
            return (x * gain if p.mode == p.MULTIPLY else x + gain) * p.factor

        def export(self, node, x, gain):
            p = self.gain_param
            return node("Mul", node("Mul" if p.mode == p.MULTIPLY else "Add", x, gain), p.factor)


def write(folder, body, kind="Gain"):
    (path := folder / "net.prototxt").write_text(
        f'{INPUT}layer {{ name: "it" bottom: "x" top: "y"\n{body}\ntype: "{kind}" }}'
    )
    return str(path)


def test_settings_have_their_defaults_and_their_given_values():
    define_gain()
    p = build(Case("Gain")).steps[-1].layer.instance.gain_param
    assert (p.mode, p.factor, p.note, p.on, p.range.low, p.pool) == (3, np.float32(0.1), "a;\n// b", True, -2, 1)
    given = (
        'gain_param: < mode: ADD axis: [1, 2] note: "é\\"}" # }\n range { low: - 4 } > loss_param { ignore_label: 9 }'
    )
    layer = build(Case("Gain", given)).steps[-1].layer.instance
    p = layer.gain_param
    assert (p.mode, p.axis, p.note, p.range.low, layer.loss_param.ignore_label) == (0, [1, 2], 'é"}', -4, 9)
    assert not p.HasField("factor")


def test_blobs_are_filled_learned_saved_and_exported(tmp_path):
    define_gain()
    check_gradients(Case("Gain"))
    path = write(tmp_path, 'gain_param { factor: 2 filler { type: "uniform" min: 1 max: 2 } }')
    net = caffe.Net(path, caffe.TEST)
    gain = net.params["it"][0].data
    assert len(set(gain)) == 3 and gain.min() >= 1
    net.save(weights := str(tmp_path / "net.caffemodel"))
    saved = caffe.proto.caffe_pb2.NetParameter.FromString((tmp_path / "net.caffemodel").read_bytes())
    assert "gain_param {\n    factor: 2" in str(saved)
    model = isobrew.load(path, weights)
    np.testing.assert_array_equal(model(X)["y"], X * gain * 2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(X)["y"], X * gain * 2)
    other = dnn.readNetFromCaffe(path, weights)
    other.setInput(X)
    np.testing.assert_array_equal(other.forward(), X * gain * 2)

    pytest.importorskip("onnxruntime")
    from isobrew.export.check import run_onnxruntime
    from isobrew.export.model import export, save

    save(export(model._net, ["y"]), tmp_path / "net.onnx")
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "net.onnx", {"x": X})[0], X * gain * 2)


def test_net_spec_writes_the_block(tmp_path):
    define_gain()
    n = caffe.NetSpec()
    n.x = caffe.layers.Input(shape={"dim": [2, 3]})
    n.y = caffe.layers.Gain(n.x, mode=caffe.params.Gain.ADD, factor=3, note='é"', filler={"value": 1}, loss_weight=0)
    n.z = caffe.layers.Gain(n.y, gain_param={"factor": 2, "filler": {"value": 5}})
    assert "  gain_param {\n    mode: ADD\n" in str(n.to_proto())
    for text in str(n.to_proto()), text_format.MessageToString(n.to_proto()):
        (tmp_path / "net.prototxt").write_text(text, "utf-8")
        np.testing.assert_array_equal(isobrew.load(tmp_path / "net.prototxt")(X)["z"], (X + 1) * 30)
    with pytest.raises(AttributeError, match='did you mean "factor"'):
        caffe.layers.Gain(n.x, factr=1).to_proto()


def test_a_block_may_have_a_built_in_ones_name_and_leaves_that_alone(tmp_path):
    proto = "optional P power_param = 1; message P { optional float shift = 1; optional float more = 2; }"
    define(proto=proto, forward=lambda self, x: x + self.power_param.shift + self.power_param.more)
    second = 'layer { name: "z" type: "Power" bottom: "y" top: "z" power_param { scale: 2 } }'
    with open(path := write(tmp_path, "power_param { shift: 1 more: 2 }", "Own"), "a") as file:
        file.write(second)
    np.testing.assert_array_equal(isobrew.load(path)(X)["z"], (X + 3) * 2)
    net = caffe.proto.caffe_pb2.NetParameter(input=["x"], input_shape=[{"dim": [2, 3]}])
    net.layer.add(type="Own", bottom=["x"], top=["y"], power_param={"shift": 4})
    (tmp_path / "net.prototxt").write_text(str(net))
    np.testing.assert_array_equal(isobrew.load(path)(X)["y"], X + 4)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("gain_param {\n factr: 1 }", ':4: layer "it": unknown field "factr" in GainParameter; did you mean "factor"'),
        ("gain_param {\n\n factor: big }", ':5: layer "it": factor: .*big'),
        ("gain_param { mode: DIVIDE }", "unknown value DIVIDE; choose from ADD, MULTIPLY"),
        ("gian_param { }", 'did you mean "gain_param"'),
        ("gain_param { } gain_param { }", "given twice"),
        ("gain_param { \n } top: 1", ':4: layer "it": top: expected string'),
        ("relu_param { negative_slope: 1 }", "does not read relu_param; it takes gain_param, loss_param"),
        ('setting { name: "gain_param" value: 1 }', "setting"),
    ],
)
def test_bad_settings_are_refused(tmp_path, body, cause):
    define_gain()
    with pytest.raises(ModelError, match=cause):
        isobrew.load(write(tmp_path, body))


def test_a_required_field_is_missed_even_without_its_block():
    define(proto="optional P own_param = 1; message P { required int32 size = 1; }", forward=lambda self, x: x)
    with pytest.raises(ModelError, match=r"missing own_param\.size"):
        build(Case("Own"))


def test_a_users_type_wins_over_every_later_built_in_one(monkeypatch, tmp_path):
    monkeypatch.setitem(NAMESAKES, "Mish", [])
    namesake("Mish", Fork.SSD)(type("Other", (LAYER_TYPES["ReLU"],), {"claims": classmethod(lambda *_: True)}))
    for name in "Mish", "NormalizeBBox", "Gemm":
        extend.elementwise(name)(lambda x: x - 7)
        np.testing.assert_array_equal(isobrew.load(write(tmp_path, "", name))(X)["y"], X - 7)
        net = dnn.readNetFromCaffe(write(tmp_path, "", name))
        net.setInput(X)
        np.testing.assert_array_equal(net.forward(), X - 7)
        assert name in caffe.layer_type_list()


def test_a_formula_warns_of_the_built_in_block_that_it_does_not_read():
    extend.elementwise("HardSigmoid")(lambda x: x)
    with pytest.warns(isobrew.ModelWarning, match="does not read hard_sigmoid_param"):
        build(Case("HardSigmoid", "hard_sigmoid_param { alpha: 1 }"))


def test_a_pickled_model_imports_its_plugin_and_takes_no_other_layer_for_it(tmp_path, monkeypatch):
    (tmp_path / "my_mish.py").write_text("from isobrew import extend\nextend.elementwise('Mish')(lambda x: x + 1)")
    monkeypatch.syspath_prepend(tmp_path)
    built_in = LAYER_TYPES["Mish"]
    __import__("my_mish")
    pickled = pickle.dumps(isobrew.load(write(tmp_path, "", "Mish")))
    LAYER_TYPES["Mish"] = built_in
    with pytest.raises(ModelError, match='needs the layer type "Mish" from the module my_mish'):
        pickle.loads(pickled)(X)
    del sys.modules["my_mish"]
    np.testing.assert_array_equal(pickle.loads(pickled)(X)["y"], X + 1)
    del sys.modules["my_mish"]


def test_several_tops_and_a_loss_with_checked_labels():
    def forward(self, scores, labels):
        self.check_labels(labels, scores.shape[1], ignored=-1)
        picked = extend.take_along_axis(scores, labels.reshape(-1, 1), 1)
        return picked.mean(), picked * picked

    define(bottoms=2, tops=(1, 2), is_loss=True, forward=forward)
    net = build(Case("Own", "", (X, (2,)), tops=0))
    found = run_pass(net, [X, np.array([2, -1])])
    net.backward()
    assert found.tops[0] == 1 and [weight for _, weight in net.losses] == [1]
    assert net.blobs["x0"].diff_storage.copy(X.shape).tolist() == [[0, 0, 0.5], [0, 0, 0]]
    check_gradients(Case("Own", "", ((2, 3), np.array([2, 0])), tops=2))
    with pytest.raises(isobrew.InputError, match=r"label 3 .*outside the range 0 to 2"):
        run_pass(net, [X, np.array([0, 3])])


def test_a_written_gradient_sees_what_its_own_forward_stored():
    def forward(self, x, other):
        self.calls, self.twice = getattr(self, "calls", 0) + 1, 2 * x
        return extend.floor(x) * self.calls

    def backward(self, inputs, tops, diffs):
        return diffs[0] * self.twice + tops[0], None

    define(bottoms=2, forward=forward, backward=backward)
    net = build(Case("Own", "", (X, X)))
    for x in X + 0.5, X[:1], X:
        found = run_pass(net, [x, x], (), lambda tops: map(np.ones_like, tops))
        np.testing.assert_array_equal(found.bottom_diffs, [2 * x + np.floor(x), 0 * x])


def test_a_layer_works_in_place():
    define(forward=lambda self, x: x * x[:, ::-1])
    net = net_from(f'force_backward: true {INPUT} layer {{ type: "Own" bottom: "x" top: "x" }}')
    found = run_pass(net, [X], (), lambda tops: map(np.ones_like, tops))
    np.testing.assert_array_equal([*found.tops, *found.bottom_diffs], [X * X[:, ::-1], 2 * X[:, ::-1]])


def test_random_numbers_and_statistics():
    def forward(self, x, mean):
        if self.is_training:
            self.accumulate(mean, 0.5, x.mean(0))
        return x * self.uniform(x.shape), self.uniform(x.shape)

    define(tops=2, setup=lambda self, shape: [extend.Parameter([3], {"value": 8}, learns=False)], forward=forward)
    case = Case("Own", "", [np.ones((400, 3), np.float32)], 2)
    found = apply(case)
    assert found.params[0].tolist() == [5] * 3 and apply(case._replace(phase="TEST")).params[0].tolist() == [8] * 3
    assert abs(np.mean(found.tops) - 0.5) < 0.03 and abs(np.corrcoef(np.reshape(found.tops, (2, -1)))[0, 1]) < 0.1
    np.testing.assert_array_equal(found.bottom_diffs[0], found.tops[0])
    np.testing.assert_array_equal(apply(case, "reference").tops, found.tops)
    assert (apply(case, seed=1).tops[0] != found.tops[0]).any()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"forward": lambda self, x, w: x}, r"forward is called with 1 bottom\(s\) and then 0 blob"),
        ({"forward": lambda self, x: None}, "forward must return a Tensor for each of 1 top.*not None"),
        ({"forward": lambda self, x: (x, x)}, "forward must return a Tensor for each of 1 top"),
        ({"setup": lambda self: ()}, "setup is called with the shapes of 1 bottom"),
        ({"setup": lambda self, shape: [(3,)]}, "setup must return a list of isobrew.extend.Parameter"),
        ({"setup": lambda self, shape: [extend.Parameter((3,), "xavier")]}, "setup gave the filler 'xavier'"),
        ({"backward": lambda self, inputs, tops, diffs: None}, "backward must return a Tensor or None for each"),
        ({"backward": lambda self, inputs, tops, diffs: diffs[0][0]}, r"backward gave shape \(3,\) for input 0"),
    ],
)
def test_a_method_that_does_not_fit_is_named(members, cause):
    define(**{"forward": lambda self, x: x} | members)
    with pytest.raises(ModelError, match=rf'"subject": mine\.Own\.{cause}'):
        apply(Case("Own", "", [X]))


@pytest.mark.parametrize(
    ("export", "cause"),
    [
        (lambda self, node, x: node("Mull", x, x), 'no operator "Mull"'),
        (lambda self, node, x: node("Relu", x, alpha=1), 'no attribute "alpha"'),
        (lambda self, node, x: node("Mul", x), "cannot take 1 input"),
        (lambda self, node, x: node("Mul", x, [0.5]), "lists of whole numbers"),
        (lambda self, node, x: None, "export must return"),
        (None, "cannot be exported"),
    ],
)
def test_a_bad_export_is_refused(export, cause):
    exporting = pytest.importorskip("isobrew.export.model")
    define(forward=lambda self, x: x, **({"export": export} if export else {}))
    with pytest.raises(ModelError, match=f'"subject".*{cause}'):
        exporting.export(build(Case("Own")), ["y0"])


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"bottoms": (2, 1)}, "Own.bottoms must be"),
        ({"tops": 0}, "Own.tops must be"),
        ({"proto": "message P { }"}, "a line for each block"),
        ({"proto": "optional int32 size = 1;"}, "must be an optional message NAME_param"),
        ({"proto": "\noptional Missing own_param = 1;"}, 'proto of Own: line 2: unknown type "Missing"'),
        ({"proto": "message P { int32 a = 1; }"}, "expected optional, .* found 'int32'"),
        ({"proto": "message P { optional int32 a = 1 }"}, "expected ';'"),
        ({"proto": "message P { optional int32 a = 1;"}, "found the end"),
        ({"proto": "message P { optional int32 a = 1; optional int32 b = 1; }"}, '"b" is taken'),
        ({"proto": "message P { optional int32 a = 1 [default = 0.5]; }"}, "cannot have the default 0.5"),
    ],
)
def test_a_bad_class_is_refused_when_it_is_defined(members, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        define(forward=lambda self, x: x, **members)
    assert "Own" not in LAYER_TYPES


def test_a_class_needs_a_free_name_and_a_forward():
    with pytest.raises(ValueError, match="already"):
        define("Convolution")
    with pytest.raises(TypeError, match="method forward"):
        define()

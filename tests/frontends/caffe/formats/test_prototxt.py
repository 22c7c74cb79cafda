import pytest

from isobrew.errors import ModelError
from isobrew.frontends.caffe.definitions import net_from_message, parse_net, read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.text import read_solver

RELU = 'layer { name: "r" type: "ReLU" }\n'


def test_layers_know_their_lines():
    text = """name: "layer {"  # layer {
input: "x" input_dim: [1, 2, 3, 4]
layer  # the brace comes later
{ name: "a" }

layer: < name: "b" relu_param { } > layer { name: "c}" }
layer: [{ name: "d" },
        { name: "e" }]
"""
    definition = parse_net(text, "deploy.prototxt")
    assert definition.lines == (None, 3, 6, 6, 7, 8)
    assert definition.where(0) == 'deploy.prototxt: layer "input"'
    assert definition.where(1) == 'deploy.prototxt:3: layer "a"'


def test_minus_may_stand_apart_from_its_number():
    text = 'layer { name: "a - b" concat_param { axis: - # why\n 2 } elu_param { alpha: - .5 } }  # c - d\n' + RELU
    definition = parse_net(text, "n")
    layer = definition.net.layer[0]
    assert (layer.name, layer.concat_param.axis, layer.elu_param.alpha) == ("a - b", -2, -0.5)
    assert definition.lines == (1, 3)


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_byte_order_mark_line_endings_and_foreign_bytes_in_a_comment(tmp_path, ending):
    path = tmp_path / "net.prototxt"
    path.write_bytes(
        b'\xef\xbb\xbf# \xbe\xed\xbb\xfd\r\nlayer {\r\n  name: "\xc3\xa9"\r\n}\r\n'.replace(b"\r\n", ending)
    )
    assert read_net(path).where(0) == f'{path}:2: layer "é"'


@pytest.mark.parametrize("body", [b'name: "\xbe\xed"', b"phase: \xbe"])
def test_foreign_bytes_outside_comments_are_refused(tmp_path, body):
    path = tmp_path / "net.prototxt"
    path.write_bytes(b"\nlayer { %s }" % body)
    with pytest.raises(ModelError, match=r"net\.prototxt:2: ") as caught:
        read_net(path)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (
            "pooling_param { kernel_sise: 2 }",
            'unknown field "kernel_sise" in PoolingParameter; did you mean "kernel_size"',
        ),
        ("pooling_param { pool: AVG }", 'pool: unknown value AVG; did you mean "AVE"'),
        ("pooling_param { pool: 7 }", "choose from MAX, AVE, STOCHASTIC"),
        ("pooling_param { stride: 1 stride: 2 }", '"stride" is given twice'),
        ("pooling_param { stride: 2.5 }", "stride: .*2.5"),
        ("pooling_param { stride: -1 }", "stride: .*-1"),
        ("type: ReLU", "type: expected string"),
        (RELU, "is a closing brace missing"),
    ],
)
def test_errors_name_the_line_and_the_layer(body, complaint):
    text = f'{RELU}layer {{ param {{ name: "w" }}\n{body}\nname: "culprit" }}\n'
    with pytest.raises(ModelError, match=f'^n:3: layer "(culprit|r)": .*{complaint}') as caught:
        parse_net(text, "n")
    assert body == RELU or "culprit" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (RELU + "nome: 1", '^n:2: unknown field "nome"'),
        (RELU + 'layer { name: "a"\n', 'layer "a": the file ends before the closing brace'),
        (RELU + "}", "^n:2: "),
        (RELU + "base_lr: 1", '^n:2: unknown field "base_lr"'),
        ('layers { type: "ReLU" }', 'a quoted type belongs in "layer"'),
        ('layer { name: "c" clip_param { min: 0 } }', r'^n:1: layer "c": missing clip_param\.max'),
        ('name: "n"  # and no more', "no layers"),
        ('input: "x" layer { bottom: "x" top: "y" }', 'the input "x" has no input_shape'),
        pytest.param("layer {" * 5000, "^n:1: ", id="deep"),
    ],
)
def test_malformed_nets(text, complaint):
    with pytest.raises(ModelError, match=complaint):
        parse_net(text, "n")


def test_net_from_message_leaves_its_argument_alone():
    message = pb.NetParameter(layers=[{"name": "r", "type": "RELU"}])
    definition = net_from_message(message, "solver.prototxt")
    assert (definition.net.layer[0].type, definition.lines) == ("ReLU", (None,))
    assert (len(message.layers), len(message.layer)) == (1, 0)


def test_error_in_a_net_inside_a_solver(tmp_path):
    (tmp_path / "s").write_text('base_lr: 1\nnet_param {\nlayer { name: "a" tpye: "ReLU" } }')
    with pytest.raises(ModelError, match='s:3: layer "a": unknown field "tpye"'):
        read_solver(tmp_path / "s")


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        (b'layer { name: "caf\xe9"\n\n# \xff\n type: "ReLU" }', 2),
        (b'layer { name: "caf\\351"\n\n type: "\xe9" }', 2),
        (b'layer { name: "\\303" "\\251"\n "\xe9"\n "b"\n\n }', 3),
        (b'layer { top: ["a",\n "\xe9"\n\n, "b"] }', 3),
        (b'layer { blobs { raw_data: "\\377" }\n name: "\xe9"\n\n }', 3),
        (b'\ninput: "\xe9"\n\n\n', 3),
        (b'\r\ninput: "\xe9"', 3),
    ],
)
def test_a_string_that_is_not_utf8_is_blamed_on_its_own_line(tmp_path, rest, line):
    (tmp_path / "net").write_bytes(RELU.encode() + rest)
    with pytest.raises(ModelError, match=rf"net:{line}: .*not UTF-8 \(byte 0xe9\)"):
        read_net(tmp_path / "net")


def test_a_windows_path_with_single_backslashes_is_explained():
    with pytest.raises(ModelError, match=r"n:2: .*write a backslash as two"):
        parse_net(RELU + r'layer { data_param { source: "C:\xyz" } }' + "\n\n", "n")

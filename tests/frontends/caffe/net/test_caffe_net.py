"""`caffe.Net`."""

import numpy as np
import pytest
from net_support import DEPLOY, assert_right, make_net, model_folder, pictures  # noqa: F401
from support import assert_same_bits

import caffe
from isobrew import ModelWarning

LOSS = 'layer { name: "loss" type: "Reduction" bottom: "y" top: "loss" loss_weight: 2 }'


def test_writes_through_old_views_reach_the_next_pass(device):
    net = make_net()
    x, filters, matrix = net.blobs["data"].data, net.params["conv"][0].data[1:], net.params["fc"][0].data
    y = net.forward()["y"]
    for view in x, filters, matrix, filters, x:
        net.forward()
        view += pictures(*view.shape)
        before = y.copy()
        net.forward()
        assert_right(y, net, x)
        assert not np.array_equal(y, before)


def test_a_write_through_a_view_that_is_gone_reaches_the_next_pass():
    net = make_net()
    first = net.forward(data=pictures())["y"].copy()
    net.params["fc"][0].data[...] *= 2
    assert_same_bits(net.forward()["y"], 2 * first)


def test_fusion_destroys_no_named_blob(device):
    net = make_net()
    net.forward(data=pictures())
    assert (net.blobs["c"].data < 0).any()
    assert_same_bits(net.blobs["r"].data, np.maximum(net.blobs["c"].data, 0))


@pytest.mark.parametrize("calls_reshape", [False, True])
def test_reshaping_there_and_back(calls_reshape):
    net = make_net()
    for shape in (2, 3, 5, 5), (1, 3, 9, 4), (7, 3, 3, 3), (2, 3, 5, 5), (1, 3, 9, 4):
        net.blobs["data"].reshape(*shape)
        if calls_reshape:
            net.reshape()
            assert net.blobs["c"].shape == (shape[0], 4, shape[2] - 2, shape[3] - 2)
        assert_right(net.forward(data=pictures(*shape))["y"], net, pictures(*shape))


def test_a_pass_in_parts_equals_a_whole_one():
    net = make_net()
    whole = net.forward(data=pictures())["y"].copy()
    net.blobs["y"].data[...] = 0
    assert list(net.forward(end="relu")) == ["r"]
    assert not net.blobs["y"].data.any()
    assert_same_bits(net.forward(start="pool")["y"], whole)
    net.blobs["r"].data[...] *= 2
    assert_same_bits(net.forward(start="pool")["y"], 2 * whole)


@pytest.mark.parametrize(("save", "file"), [("save", "w.caffemodel"), ("save_hdf5", "w.h5")])
def test_saved_weights_come_back(save, file):
    first, second = make_net(), make_net()
    expected = first.forward(data=pictures())["y"]
    assert not np.array_equal(second.forward(data=pictures())["y"], expected)
    getattr(first, save)(file)
    second.copy_from(file)
    for net in second, make_net(weights=file), caffe.Net("deploy.prototxt", file, caffe.TEST):
        assert_same_bits(net.forward(data=pictures())["y"], expected)


def test_weights_are_copied_by_layer_name():
    source, renamed = make_net(), make_net(DEPLOY.replace('"fc"', '"head"'))
    source.save("w.caffemodel")
    head = renamed.params["head"][0].data.copy()
    with pytest.warns(ModelWarning, match='"head"'):
        renamed.copy_from("w.caffemodel")
    assert_same_bits(renamed.params["conv"][0].data, source.params["conv"][0].data)
    assert_same_bits(renamed.params["head"][0].data, head)


def test_nets_that_share_weights_see_each_others_writes():
    first, second = make_net(), make_net()
    second.forward(data=pictures())
    second.share_with(first)
    first.params["conv"][0].data[0] = 1
    assert_right(second.forward()["y"], first, pictures())


def test_backward_adds_to_parameters_diffs_until_they_are_cleared():
    net = make_net(f"{DEPLOY} {LOSS} force_backward: true")
    net.forward(data=pictures())
    dx = net.backward()["data"].copy()
    assert dx.any()
    assert_same_bits(net.backward()["data"], dx)
    assert_same_bits(net.params["fc"][1].diff, [8, 8])
    net.clear_param_diffs()
    net.backward(loss=np.float32(1))
    assert_same_bits(net.params["fc"][1].diff, [2, 2])


def test_a_blob_with_two_readers_is_split_and_gets_both_gradients():
    net = make_net(DEPLOY + LOSS + LOSS.replace('"loss"', '"other"'))
    assert list(net.blobs)[-5:] == ["y", "y_fc_0_split_0", "y_fc_0_split_1", "loss", "other"]
    assert net.blob_loss_weights["other"] == 2
    net.forward()
    net.backward()
    assert_same_bits(net.blobs["y"].diff, np.full((2, 2), 4))


@pytest.mark.parametrize(
    ("rule", "state", "included"),
    [
        ("include { phase: TRAIN }", {}, False),
        ("include { phase: TRAIN }", {"phase": caffe.TRAIN}, True),
        ("exclude { phase: TEST }", {}, False),
        ('include { stage: "a" stage: "b" }', {"stages": ["a"]}, False),
        ('include { stage: "a" } include { stage: "b" }', {"stages": ["b"]}, True),
        ('include { not_stage: "a" }', {"stages": ["a"]}, False),
        ("include { min_level: 1 max_level: 2 }", {"level": 2}, True),
        ("include { min_level: 1 max_level: 2 }", {"level": 3}, False),
    ],
)
def test_rules_choose_layers(rule, state, included):
    net = make_net(DEPLOY + LOSS.replace("loss_weight", f"{rule} loss_weight"), **state)
    assert net.outputs == ["loss" if included else "y"]


def test_a_seed_fixes_fillers_and_every_pass_draws_anew():
    text = DEPLOY + 'layer { name: "drop" type: "Dropout" bottom: "data" top: "thinned" }'
    caffe.set_random_seed(3)
    first, second = make_net(text, caffe.TRAIN), make_net(text, caffe.TRAIN)
    assert_same_bits(first.params["conv"][0].data, second.params["conv"][0].data)
    thinned = first.forward(data=pictures())["thinned"].copy()
    assert_same_bits(second.forward(data=pictures())["thinned"], thinned)
    assert not np.array_equal(first.forward()["thinned"], thinned)

"""Annealing, and the weights and statistics that a forward pass changes, give one caffemodel however a job is run."""

import pytest
from interrupting import lines_of
from train_support import ROWS, dense, digest_of, job_folder, layer, make_solver, write_job  # noqa: F401
from workers_support import ISOBREW, digest_in, finished

import caffe

FILLED = 'num_output: 3 weight_filler { type: "xavier" }'
NET = (
    ROWS
    + dense("data", "feature", 4)
    + layer("CenterLoss", "feature label", "center", "loss_weight: 0.1 center_loss_param { num_output: 3 }")
    + layer(
        "MarginInnerProduct",
        "feature label",
        "sphere lambda",
        f"margin_inner_product_param {{ {FILLED} type: QUADRUPLE base: 10 gamma: 0.5 }}",
    )
    + layer("Normalize", "feature", "unit norm")
    + dense("unit", "cosine", 3, more="normalize: true bias_term: false")
    + layer(
        "LabelSpecificAdd",
        "cosine label",
        "cosine",
        "label_specific_add_param { bias_base: 0 bias_gamma: -0.01 bias_min: -0.4 }",
    )
    + layer("ChannelScale", "cosine norm", "scaled", "channel_scale_param { global_scale: true min_global_scale: 1.5 }")
    + layer("Scale", "scaled", "scaled", "scale_param { max_value: 1 }")
    + layer("BatchNorm", "scaled", "scaled")
    + layer("Eltwise", "sphere scaled", "scores")
    + layer("SoftmaxWithLoss", "scores label", "loss")
)
SOLVER = 'base_lr: 0.05 momentum: 0.9 weight_decay: 0.01 lr_policy: "fixed"'
TESTED = "test_iter: 2 test_interval: 2"


def after(iterations, more="iter_size: 4"):
    solver = make_solver(NET, f"{SOLVER} {more}")
    solver.step(iterations)
    return solver


def test_devices_test_nets_and_the_route_change_no_bit(device, monkeypatch):
    tested, hooked = after(4, f"iter_size: 4 {TESTED}"), after(0)
    assert tested.net.blobs["lambda"].data[0] == pytest.approx(10 / (1 + 0.5 * 16))
    monkeypatch.setenv("ISOBREW_DEVICE", "cpu")
    hooked.net.after_forward(lambda index: None)
    hooked.step(4)
    assert digest_of(tested) == digest_of(hooked) == digest_of(after(4))


def test_two_workers_resume_one_workers_snapshot_and_reach_its_weights():
    expected = digest_of(after(6))
    after(1).snapshot()
    solver = write_job(NET, f"{SOLVER} iter_size: 2 max_iter: 5 {TESTED}")
    log = finished(*ISOBREW, "train", "-solver", solver, "-workers", "2", "-snapshot", "solver_iter_1.solverstate")
    assert digest_in(log) == digest_of(after(5))
    resumed = after(0)
    resumed.restore("solver_iter_5.solverstate")
    resumed.step(1)
    assert digest_of(resumed) == expected


def test_workers_agree_on_weights_that_only_the_test_net_normalizes():
    net = ROWS + "".join(
        dense("data", "scores", 3, f"include {{ phase: {phase} }}", f"normalize: {phase == 'TEST'}")
        for phase in ("TRAIN", "TEST")
    )
    net += layer("SoftmaxWithLoss", "scores label", "loss")
    alone = make_solver(net, f"{SOLVER} {TESTED} iter_size: 2")
    alone.step(3)
    solver = write_job(net, f"{SOLVER} {TESTED} max_iter: 3")
    assert digest_in(finished(*ISOBREW, "train", "-solver", solver, "-workers", "2")) == digest_of(alone)


def test_an_interrupted_step_is_taken_back():
    solver, whole = (after(3, "iter_size: 2 test_iter: 1 test_interval: 1") for _ in range(2))
    lines, taken_back = lines_of(lambda: solver.step(1)), 0
    for stop in range(1, lines, lines // 25):
        before = solver.iter
        place = lines_of(lambda: solver.step(1), stop, KeyboardInterrupt)
        taken_back += solver.iter == before
        solver.step(0)
        whole.step(solver.iter - whole.iter)
        assert digest_of(solver) == digest_of(whole), place
    for each in solver, whole:
        each.step(2)
    assert taken_back > 10
    assert digest_of(solver) == digest_of(whole)


def test_a_scripts_own_pass_uses_the_latest_global_scale():
    solver = after(2)
    solver.net.save("now.caffemodel")
    apart = caffe.Net("net.prototxt", caffe.TRAIN, weights="now.caffemodel")
    apart._isobrew_net.seek(8)
    assert solver.net.forward()["loss"] == apart.forward()["loss"]

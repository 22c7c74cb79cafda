"""The solver settings of NVCaffe and Intel Caffe."""

import lmdb
import numpy as np
import pytest
from train_support import CLASSIFIER, CONVNET, PICTURES, job_folder, layer, make_solver  # noqa: F401
from workers_support import ISOBREW, alone, digest_in, finished, snapshot_alone, write

import caffe
from isobrew.errors import ModelError

FIXED = 'base_lr: 0.5 lr_policy: "fixed" '
SCALED = CLASSIFIER.replace("inner_product_param", "param { lr_mult: 3 decay_mult: 2 } inner_product_param")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (FIXED + "rampup_interval: 4 rampup_lr: 0.1", [0.1, 0.125, 0.2, 0.325, 0.5]),
        (FIXED + "rampup_interval: 2 min_lr: 0.01", [0.01, 0.125, 0.5]),
        (FIXED + "warmup_iter: 4 warmup_start_lr: 0.1", [0.1, 0.2, 0.3, 0.4, 0.5, 0.5]),
        ('base_lr: 0.5 lr_policy: "poly" power: 2 max_iter: 4 min_lr: 0.1', [0.5, 0.325, 0.2, 0.125, 0.1]),
        ('base_lr: 0.5 lr_policy: "step" stepsize: 1 gamma: 0.5 min_lr: 0.2', [0.5, 0.25, 0.2]),
        ('base_lr: 0.5 lr_policy: "multistep" stepvalue: 3 gamma: 0.1 warmup_iter: 2', [0, 0.25, 0.5, 0.05]),
        ('lr_policy: "multifixed" stagelr: [0.1, 0.3] stageiter: [1, 2]', [0.1, 0.1, 0.3, 0.3]),
    ],
)
def test_rates(settings, expected):
    solver = make_solver(CLASSIFIER, settings)
    for rate in expected:
        assert solver.lr == pytest.approx(rate)
        solver.step(1)


def larc(w, g, eta=0.3):
    return (1 - 0.9) * eta * w / g if w and g else 1


# The rate of a parameter from its lr_mult and two norms, then the momentum and the decay at an iteration.
PLAIN = (lambda mult, w, g: 0.5 * mult), (lambda i: 0.9), (lambda i: 0.01)
RULES = {
    "larc: true larc_eta: 0.3": (lambda mult, w, g: 0.5 * larc(w, g), *PLAIN[1:]),
    'larc: true larc_eta: 3 larc_policy: "clip"': (lambda mult, w, g: min(0.5, larc(w, g, 3)), *PLAIN[1:]),
    "local_lr_auto: true local_gw_ratio: 0.2 clip_gradients: 0.5": (
        lambda mult, w, g: 0.5 * (0.2 * w / (g + 0.01 * w) if w and g else 1),
        *PLAIN[1:],
    ),
    'momentum_policy: "poly" max_momentum: 0.5 momentum_power: 2': (PLAIN[0], lambda i: 0.9 - 0.025 * i * i, PLAIN[2]),
    'momentum_policy: "opt"': (PLAIN[0], lambda i: (1 - 0.5**1.5) ** 2, PLAIN[2]),
    'momentum_policy: "opt" max_momentum: 0.3': (PLAIN[0], lambda i: 0.3, PLAIN[2]),
    'weight_decay_policy: "poly" max_weight_decay: 0.09': (*PLAIN[:2], lambda i: 0.01 + 0.02 * i),
    'regularization_type: "WD"': PLAIN,
}


@pytest.mark.parametrize("settings", RULES)
def test_updates(settings):
    solver = make_solver(SCALED, f"{FIXED} momentum: 0.9 weight_decay: 0.01 max_iter: 4 iter_size: 2 {settings}")
    blobs, (rate_of, momentum_at, decay_at) = [b for each in solver.net.params.values() for b in each], RULES[settings]
    velocities, sums = [0] * 4, []
    solver.add_callback(lambda: None, lambda: sums.append([blob.diff.astype(float) for blob in blobs]))
    for i in range(3):
        weights = [blob.data.astype(float) for blob in blobs]
        solver.step(1)
        norm = np.sqrt(sum((g * g).sum() for g in sums[-1]))
        factor = min(1, 0.5 / norm) if "clip_gradients" in settings else 1
        for k, (w, summed, (lr_mult, decay_mult)) in enumerate(
            zip(weights, sums[-1], [(3, 2), (1, 1)] * 2, strict=True)
        ):
            g, pull = summed * factor / 2, decay_at(i) * decay_mult * w
            rate, is_apart = rate_of(lr_mult, np.linalg.norm(w), np.linalg.norm(g)), "WD" in settings
            velocities[k] = momentum_at(i) * velocities[k] + rate * (g if is_apart else g + pull)
            np.testing.assert_allclose(blobs[k].data, w - velocities[k] - is_apart * rate * pull, 1e-5, 1e-6)


def test_tests_are_shifted_by_test_offset(capsys):
    make_solver(CLASSIFIER, FIXED + "test_iter: 1 test_interval: 3 test_offset: 1").step(6)
    tested = [line.split("Iteration ")[1][0] for line in capsys.readouterr().err.splitlines() if "Testing net" in line]
    assert tested == ["1", "4"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (FIXED + "larc: true local_lr_auto: true", "not both"),
        (FIXED + "rampup_interval: 1 warmup_iter: 1", "not both"),
        (FIXED + 'larc: true larc_policy: "cut"', "unknown larc_policy"),
        (FIXED + "larc: true larc_turbo: true", "larc_turbo"),
        (FIXED + 'larc: true type: "Adam"', "only the SGD"),
        (FIXED + 'momentum_policy: "opt" type: "Nesterov"', "only the SGD"),
        (FIXED + 'regularization_type: "WD" weight_decay: 1 type: "Adam"', "only the SGD"),
        (FIXED + 'momentum_policy: "poly"', "needs a max_iter"),
        (FIXED + 'weight_decay_policy: "step"', "unknown weight_decay_policy"),
        (FIXED + "larc_eta: nan", "finite"),
        (FIXED + "min_lr: -1", "at least 0"),
        ('lr_policy: "poly" max_iter: 1 base_lr: 1 min_lr: 2', "above base_lr"),
        ('lr_policy: "multifixed" stagelr: 1', "a stagelr for each stageiter"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ModelError, match=message):
        make_solver(CLASSIFIER, settings)


def test_a_recipe_has_one_digest_across_workers_and_resumes(monkeypatch):
    with lmdb.open("db", map_size=1 << 20, sync=False) as database, database.begin(write=True) as transaction:
        for k, image in enumerate(np.random.default_rng(0).integers(0, 256, (11, 3, 12, 14), np.uint8)):
            transaction.put(b"%02d" % k, caffe.io.array_to_datum(image, k % 3).SerializeToString())
    source = """data_param { source: "db" backend: LMDB batch_size: 4 shuffle: true } transform_param {
        crop_size: 7 mirror: true scale: 0.01 random_aspect_ratio_param { aspect_ratio_change: 0.75 } }"""
    net = "bn_stats_batch_size: 2\n" + CONVNET.replace(PICTURES, layer("Data", "", "data label", source))
    net = net.replace('top: "loss"', 'top: "loss" loss_param { label_smoothing: 0.1 }')
    monkeypatch.setattr("workers_support.SOLVER", f"{FIXED} momentum: 0.9 larc: true larc_eta: 0.1 rampup_interval: 3")
    expected, start = alone(2, net), snapshot_alone(2, 2, net)
    assert digest_in(finished(*ISOBREW, *write(1, net=net), "-workers", "2", "-snapshot", start)) == expected

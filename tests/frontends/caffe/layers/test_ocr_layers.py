"""The text recognition forks' layers, against plain Python."""

import itertools
from pathlib import Path

import lmdb
import numpy as np
import pytest
from layer_support import Case, apply, build, check_bits, check_gradients, net_from, run_pass
from PIL import Image

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.schema import pb

RNG = np.random.default_rng(0)
SCORES = RNG.standard_normal((4, 5, 3), np.float32) * 2
# A repeat, blanks among the labels, nothing, too much for four frames, and as much as fits.
ROWS = np.array([[1, 1, 0, 0], [0, 2, 0, 1], [0, 0, 0, 0], [2, 2, 2, 0], [1, 2, 1, 2]])
LSTM = "lstm_param { num_output: 2 }"
BLOCK = "denseblock_param { numTransition: 2 growthRate: 2 }"


def ctc(settings, scores=SCORES, labels=ROWS):
    return Case("CtcLoss", f"ctc_loss_param {{ {settings} }}", (scores, labels))


def close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


def collapsed(path, blank, merge=True):
    return [k for k in ((k for k, _ in itertools.groupby(path)) if merge else path) if k != blank]


def by_every_path(sequences, frames, blank):
    """The mean loss, and the gradient of the sum."""
    p = np.exp(SCORES.astype(np.float64))
    p, loss, gradient = p / p.sum(2, keepdims=True), 0, np.zeros(SCORES.shape)
    for n, (labels, count) in enumerate(zip(sequences, frames, strict=True)):
        paths = [path for path in itertools.product(range(3), repeat=count) if collapsed(path, blank) == labels]
        if paths and count:
            chances = [p[range(count), n, path].prod() for path in paths]
            loss -= np.log(sum(chances))
            gradient[:count, n] = p[:count, n] - np.average(np.eye(3)[paths], 0, chances)
    return loss / 5, gradient


def check_ctc(case, sequences, frames, blank=0, factor=1):
    found = run_pass(build(case), case.bottoms, top_diffs=lambda _: [0.5])
    loss, gradient = by_every_path(sequences, frames, blank)
    close(found.tops[0], loss)
    close(found.bottom_diffs[0], factor * gradient)


@pytest.mark.parametrize("blank", [0, 2])
def test_warp_ctc_ignores_its_weight(blank):
    case = Case("WarpCTCLoss", f"ctc_loss_param {{ blank_index: {blank} }}", (SCORES, ROWS))
    check_ctc(case, [collapsed(row, blank, merge=False) for row in ROWS], [4] * 5, blank)


def test_crnns_ctc_takes_its_weight_and_its_first_steps():
    case = ctc("alphabet_size: 3 time_step: 3 blank_label: 1")
    check_ctc(case, [collapsed(row, 1, merge=False) for row in ROWS], [3] * 5, blank=1, factor=0.5)


def test_ctc_with_indicators_raises_its_labels_past_the_blank():
    indicators = np.array([[0, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 1, 0], [0, 1, 0, 0]]).T
    labels = np.array([[0, 0, -1, 9], [1, -1, -1, -1], [-1] * 4, [1, 0, 1, -1], [-1] * 4]).T
    check_ctc(Case("WarpCTCLoss", "", (SCORES, indicators, labels)), [[1, 1], [2], [], [2, 1, 2], []], [4, 2, 0, 3, 2])


def test_ctc_with_counts():
    frames, sizes, labels = [4, 2, 0, 3, 1], [2, 1, 0, 0, 2], np.array([[1, 2], [2, 9], [-1, -1], [1, 1], [1, 2]]).T
    case = Case("WarpCTCLoss", "", (SCORES, np.array(frames), np.array(sizes), labels))
    check_ctc(case, [[1, 2], [2], [], [], [1, 2]], frames)


def test_ctc_survives_long_sequences_of_unlikely_labels():
    scores, labels = np.zeros((120, 1, 500), np.float32), np.array([[7]])
    found = apply(Case("WarpCTCLoss", "", (scores, labels)))
    t, paths = np.arange(120), 120 * 121 / 2  # a path is a first and a last frame for the label
    close(found.tops[0], 120 * np.log(500) - np.log(paths))
    np.testing.assert_allclose(found.bottom_diffs[0][:, 0, 7], 1 / 500 - (t + 1) * (120 - t) / paths, atol=2e-4)


def test_a_nan_score_reaches_the_loss():
    assert np.isnan(apply(Case("WarpCTCLoss", "", (np.where(SCORES > 3, np.nan, SCORES), ROWS))).tops[0])


def edit_distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(edit_distance(a[1:], b) + 1, edit_distance(a, b[1:]) + 1, edit_distance(a[1:], b[1:]) + (a[0] != b[0]))


@pytest.mark.parametrize(("blank", "merge"), [(0, True), (-1, False)])
def test_greedy_decoding_and_its_accuracy(blank, merge):
    scores = RNG.integers(2, size=(5, 60, 3)).astype(np.float32)  # with many ties
    labels, settings = RNG.integers(-1, 3, (60, 4)), f"blank_index: {blank} ctc_merge_repeated: {merge}"
    scores[:, :2], labels[:2] = np.eye(3)[blank], -1  # nothing on either side
    scores[2, 1], labels[1, 0] = np.eye(3)[1], 1  # a match
    found = [collapsed(path, blank % 3, merge) for path in scores.argmax(2).T]
    wanted = [collapsed(itertools.takewhile(lambda k: k >= 0, row), blank % 3, merge=False) for row in labels]
    case = Case("CTCGreedyDecoder", f"ctc_decoder_param {{ {settings} }}", (scores,))
    assert apply(case).tops[0].tolist() == [[[[k]] for k in row + [-1] * (5 - len(row))] for row in found]

    pairs = list(zip(found, wanted, strict=True))
    errors = np.mean([edit_distance(a, b) / max(len(a), len(b), 1) for a, b in pairs])
    matches = np.mean([a == b != [] for a, b in pairs])
    assert matches
    close(apply(case._replace(bottoms=(scores, labels))).tops[0], [[[[1 - errors]], [[matches]]]])


def test_crnns_accuracy_counts_an_empty_match():
    scores = np.eye(3)[[[0, 0, 2, 0], [2, 2, 2, 2], [0, 0, 1, 1], [1, 1, 1, 1]]]
    labels = np.array([[0, 2, 0], [2, 2, 2], [0, 1, 2], [1, 1, 2]])
    case = Case("LabelsequenceAccuracy", "labelsequence_accuracy_param { blank_label: 2 }", (scores, labels))
    assert apply(case).tops[0] == 0.75


def test_transpose_reverse_and_the_indicator():
    assert (
        apply(Case("Transpose", "transpose_param { dim: [2, 0, 1] }", (SCORES,))).tops[0] == np.moveaxis(SCORES, 2, 0)
    ).all()
    assert (apply(Case("Reverse", "reverse_param { axis: 1 }", (SCORES,))).tops[0] == SCORES[:, ::-1]).all()
    case = Case("ContinuationIndicator", "continuation_indicator_param { time_step: 3 batch_size: 2 }", ())
    assert apply(case).tops[0].tolist() == [[0, 0], [1, 1], [1, 1]]


LSTM_WEIGHTS = [RNG.standard_normal(shape, np.float32) for shape in ((8, 3), (8, 2), (8,))]


def plain_lstm(steps, conts):
    h = c = np.zeros((steps.shape[1], 2))
    for x, cont in zip(steps, conts, strict=True):
        gates = x @ LSTM_WEIGHTS[0].T + cont * h @ LSTM_WEIGHTS[1].T + LSTM_WEIGHTS[2]
        i, f, o = np.split(1 / (1 + np.exp(-gates[:, :6])), 3, 1)
        c = f * c * cont + i * np.tanh(gates[:, 6:])
        yield (h := o * np.tanh(c))


@pytest.mark.parametrize("conts", [None, np.array([1, 1, 0, 1])])
def test_lstm_carries_its_state_only_with_a_second_bottom(conts):
    case = Case("Lstm", LSTM, (SCORES,) if conts is None else (SCORES, conts))
    net = build(case)
    first = run_pass(net, case.bottoms, LSTM_WEIGHTS).tops[0]
    net.forward()
    expected = plain_lstm(np.vstack([SCORES] * 2), [0, 1, 1, 1] * 2 if conts is None else [*conts] * 2)
    close(np.vstack([first, net.steps[-1].tops[0].data]), list(expected))


def test_lstm_clips_the_gates_gradients():
    x = SCORES[:1, :1]  # with one step and one sample, the bias's gradient is the gates'
    free, clipped = (
        apply(Case("Lstm", f"lstm_param {{ num_output: 2 clipping_threshold: {limit} }}", (x,)), params=LSTM_WEIGHTS)
        for limit in (0, 0.01)
    )
    assert np.abs(free.param_diffs[2]).max() > 0.01
    close(clipped.param_diffs[2], free.param_diffs[2].clip(-0.01, 0.01))
    close(clipped.bottom_diffs[0][0, 0], clipped.param_diffs[2] @ LSTM_WEIGHTS[0])


@pytest.mark.parametrize(("phase", "divisor"), [("TRAIN", 0), ("TEST", 0), ("TEST", 2)])
def test_dense_block_convolves_with_its_filters_turned(phase, divisor):
    x = RNG.standard_normal((2, 3, 4, 5))
    net = build(case := Case("DenseBlock", BLOCK, (x,), phase=phase))
    params = [
        RNG.uniform(0.5, 2, blob.shape) * (k > 1 or RNG.choice([-1, 1], blob.shape))
        for k, blob in enumerate(net.parameters)
    ]
    params[-1][0] = divisor
    found = run_pass(net, case.bottoms, params)
    for step in range(2):
        filters, scale, bias, mean, variance = params[step:-1:2]
        mean, variance = mean / (divisor or 1), variance / (divisor or 1)
        if phase == "TRAIN":
            close(found.params[6 + step], 0.9 * mean + 0.1 * (mean := x.mean((0, 2, 3), keepdims=True)))
            close(
                found.params[8 + step], 0.9 * variance + 0.1 * (variance := x.var((0, 2, 3), keepdims=True)) * 40 / 39
            )
        y = np.pad(np.maximum((x - mean) / np.sqrt(variance + 1e-5) * scale + bias, 0), [(0, 0)] * 2 + [(1, 1)] * 2)
        windows = np.lib.stride_tricks.sliding_window_view(y, (3, 3), (2, 3))
        x = np.hstack([x, np.einsum("nchwij,fcij->nfhw", windows, filters[..., ::-1, ::-1])])
    np.testing.assert_allclose(found.tops[0], x, rtol=1e-4, atol=1e-4)


TRUE_GRADIENTS = [
    Case("Reverse", "", ((3, 2, 2),)),
    Case("Lstm", LSTM, ((3, 2, 2, 2),)),
    Case("Lstm", LSTM, ((3, 2, 2), np.array([[0, 0], [1, 0], [1, 1]]))),
    Case("DenseBlock", BLOCK),
    Case("DenseBlock", BLOCK, phase="TEST"),
    ctc("alphabet_size: 4 time_step: 6", (6, 1, 4), np.array([[1, 1, 0, 3]])),  # alone, the mean is the sum
]


@pytest.mark.parametrize("case", TRUE_GRADIENTS, ids=str)
def test_gradients(case):
    check_gradients(case)


@pytest.mark.parametrize("kind", ["WarpCTCLoss", "CTCGreedyDecoder"])
def test_bits(kind):
    check_bits(Case(kind, "", (SCORES.shape, ROWS)), "cpu")


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (Case("Transpose", "transpose_param { dim: [1, 0] }"), "each axis"),
        (Case("Reverse", "reverse_param { axis: -1 }"), "out of range"),
        (Case("ContinuationIndicator", "", ()), "time_step"),
        (Case("Lstm", LSTM, (SCORES, (3,))), "second bottom"),
        (Case("WarpCTCLoss", "", (SCORES, ROWS[:, 0])), "# fork: ocr"),
        (Case("WarpCTCLoss", "", (SCORES[0], ROWS)), "time, batch, classes"),
        (Case("WarpCTCLoss", "ctc_loss_param { blank_index: 3 }", (SCORES, ROWS)), "blank_index 3"),
        (Case("WarpCTCLoss", "ctc_loss_param { blank_label: 2 }", (SCORES, ROWS)), "has no blank_label"),
        (ctc("alphabet_size: 4 time_step: 4"), "alphabet_size is 4"),
        (ctc("alphabet_size: 3 time_step: 5"), "time_step is 5"),
        (Case("DenseBlock", "denseblock_param { use_BC: true }"), "use_BC"),
        (Case("DenseBlock", "denseblock_param { use_dropout: true dropout_amount: 0.2 }"), "use_dropout"),
    ],
    ids=str,
)
def test_refusals(case, words):
    with pytest.raises(ModelError, match=words):
        build(case)


@pytest.mark.parametrize(
    ("bottoms", "words"),
    [
        ((ROWS + 1,), "label 3 .* 0 to 2"),
        ((np.ones((4, 5)), ROWS.T), "label 2 .* 0 to 1"),
        ((np.full(5, 5), np.ones(5), ROWS.T), "frame count 5 .* 0 to 4"),
        ((np.ones(5), np.full(5, 5), ROWS.T), "label length 5 .* 0 to 4"),
    ],
)
def test_ctc_names_what_is_out_of_range(bottoms, words):
    with pytest.raises(InputError, match=words):
        apply(Case("WarpCTCLoss", "", (SCORES, *bottoms)))


def labels_from(kind, settings):
    net = net_from(f'# fork: ocr\nlayer {{ name: "d" type: "{kind}" top: ["x", "label"] {settings} }}')
    net.forward()
    return net.blobs["label"].data.tolist()


def from_database(rows):
    with lmdb.open("db", map_size=2**20) as database, database.begin(write=True) as transaction:
        for k, row in enumerate(rows):
            picture = pb.Datum(channels=1, height=1, width=2, data=b"ab").SerializeToString()
            transaction.put(b"%d" % k, picture + b"".join(pb.Datum(label=n).SerializeToString() for n in row))
    return labels_from("Data", 'data_param { source: "db" backend: LMDB batch_size: 2 }')


def from_list(rows):
    Image.new("RGB", (2, 1)).save("line 1.png")
    lines = (f"line 1.png {' '.join(map(str, row))}\r\n\r\n" for row in rows)
    Path("list.txt").write_bytes("".join(lines).encode("utf-8-sig"))
    return labels_from("ImageData", 'image_data_param { source: "list.txt" batch_size: 2 }')


@pytest.mark.parametrize("read", [from_database, from_list])
def test_records_with_rows_of_labels(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read([[5, 0, 300], [1, 2, 3]]) == [[[[5]], [[0]], [[300]]], [[[1]], [[2]], [[3]]]]


@pytest.mark.parametrize(("read", "place"), [(from_database, 'record "1"'), (from_list, "line 3")])
def test_rows_of_unequal_length_are_refused(read, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((InputError, ModelError), match=f"{place}.*it has 2 labels, but the first record read has 3"):
        read([[5, 0, 300], [1, 2]])

"""AnnotatedData's steps, on worked cases and by what must hold for every draw."""

import gc
import multiprocessing
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from annotated_records import DISTORT, EVERYTHING, annotated_layer, mixed_records, record, sampler, write_records
from data_support import build, datum, noise, source_net, take, write_database, write_images, write_mean
from numpy.testing import assert_allclose, assert_array_equal

import caffe
from isobrew.errors import Error, InputError, ModelError
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.pictures.resizing import resize

BOX = 0.25, 0.25, 0.75, 0.5
SMALL = "resize_param { height: 4 width: 4 }"
SAMPLERS = "batch_sampler { max_trials: 1 } " + sampler("min_jaccard_overlap: 0.3") + sampler()


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def always_in_threads(monkeypatch):
    for name in "prefetch.WORTH_A_THREAD", "annotated.source.WORTH_A_CORE", "annotated.augmentation.WORTH_A_CORE":
        monkeypatch.setattr(f"isobrew.frontends.caffe.data.{name}", 0)


def step(net):
    net.forward()
    return net.blobs["x"].data.copy(), net.blobs["label"].data.copy()


def first_batch(records, transform="", own="", count=1, phase=pb.TRAIN):
    write_records(records)
    x, truth = step(build(annotated_layer(transform, own, f"batch_size: {count}"), phase))
    return x, truth[0, 0] if truth.shape[-1] == 8 else truth


def windows_drawn(own, objects=(), transform="", count=2000):
    """Each draw's window, read from a picture whose pixels hold their own coordinates; and the objects."""
    ramps = np.array([*np.mgrid[:200, :200][::-1], np.zeros((200, 200))], np.uint8)
    size = "resize_param { height: 100 width: 100 interp_mode: NEAREST }"
    x, rows = first_batch([record(ramps, objects, encoded=False)], transform or size, own, count)
    return np.hstack([x[:, :2].min((2, 3)), x[:, :2].max((2, 3)) + 2]) / 200, rows


def test_objects_come_in_stored_order_and_an_empty_batch_has_a_row_of_minus_ones():
    image = noise(3, 4, 6)
    write_records([record(image, [(7, *BOX), (2, -0.5, 0, 0.5, 2, True), (3, 0.5, 0.5, 0.5, 1)]), *[record(image)] * 3])
    net = build(annotated_layer("mean_value: [1, 2, 3] scale: 0.5", data="batch_size: 2"))
    assert (net.blobs["x"].shape, net.blobs["label"].shape) == ((2, 3, 4, 6), (1, 1, 3, 8))
    x, truth = step(net)
    assert_array_equal(x[1], (image - np.reshape([1, 2, 3], (3, 1, 1))) / 2)
    assert truth.tolist() == [[[[0, 7, 0, *BOX, 0], [0, 2, 1, 0, 0, 0.5, 1, 1]]]]
    assert step(net)[1].tolist() == [[[[-1] * 8]]]


def test_records_without_a_type_give_labels_unless_the_layer_has_one():
    records = [record(noise(5, 2, 2).astype(np.float32), None, encoded=False, label=k) for k in (4, 9)]
    x, labels = first_batch(records, count=2)
    assert labels.shape == (2, 1, 1, 1) and labels.ravel().tolist() == [4, 9] and (x == noise(5, 2, 2)).all()
    assert first_batch(records, own="anno_type: BBOX")[1].tolist() == [[-1] * 8]


@pytest.mark.parametrize(
    ("padding", "rows"), [("pad_value: 6.6", [7, 0, 1, 2, 7, 7]), ("pad_mode: MIRRORED", [1, 0, 1, 2, 1, 0]),
                          ("pad_mode: REPEAT_NEAREST", [0, 0, 1, 2, 2, 2])]
)  # fmt: skip
def test_padding_puts_the_odd_pixel_last_but_boxes_in_the_middle(padding, rows):
    image = np.arange(3, dtype=np.uint8).repeat(4).reshape(1, 3, 4)
    fit = f"resize_param {{ resize_mode: FIT_LARGE_SIZE_AND_PAD height: 6 width: 4 {padding} }}"
    x, truth = first_batch([record(image, [(1, 0, 0, 0.5, 1)])], fit)
    assert x[0, 0].T.tolist() == [rows] * 4
    assert_allclose(truth[0, 3:7], [0, 0.25, 0.5, 0.75])


def test_fit_small_size_keeps_the_aspect_and_may_count_boxes_in_units_of_pixels():
    fit = "resize_param { resize_mode: FIT_SMALL_SIZE height: 4 width: 4 height_scale: 2 width_scale: 5 }"
    x, truth = first_batch([record(image := noise(3, 8, 15), [(1, *BOX)], encoded=False)], fit)
    assert_array_equal(x[0].transpose(1, 2, 0), resize(image.transpose(1, 2, 0), 4, 7))
    assert_allclose(truth[0, 3:7], np.multiply(BOX, [7.5 / 5, 2] * 2))


@pytest.mark.parametrize(
    ("emit", "kept"), [("", [1, 2, 3]), ("emit_constraint {}", [1, 2]),
                       ("emit_constraint { emit_type: MIN_OVERLAP emit_overlap: 0.5 }", [1])]
)  # fmt: skip
def test_a_central_crop_keeps_what_the_emit_constraint_allows(emit, kept):
    objects = [(1, *BOX), (2, 0, 0.25, 0.5, 0.5), (3, 0, 0.25, 0.375, 0.5), (4, 0, 0, 0.25, 1)]
    x, truth = first_batch([record(image := noise(3, 8, 8), objects)], f"crop_size: 4 {emit}", phase=pb.TEST)
    assert_array_equal(x[0], image[:, 2:6, 2:6])
    assert truth[:, 1].tolist() == kept and truth[0, 3:7].tolist() == [0, 0, 1, 0.5]


@pytest.mark.parametrize("mode", ["WARP", "FIT_LARGE_SIZE_AND_PAD"])
def test_boxes_stay_on_their_pixels_through_every_step(mode):
    image = np.zeros((1, 360, 480), np.uint8)
    image[:, 90:180, 120:360] = 255
    transform = f"""expand_param {{ prob: 0.5 max_expand_ratio: 2 }} mirror: true crop_h: 56 crop_w: 60
      resize_param {{ resize_mode: {mode} height: 64 width: 64 interp_mode: [LINEAR, AREA, NEAREST, CUBIC] }}"""
    x, truth = first_batch([record(image, [(1, *BOX)], False)], transform, SAMPLERS, 200)
    large = truth[(truth[:, 5:7] - truth[:, 3:5] > 0.08).all(1)]
    assert len(large) > 160
    for row in large:
        down, across = np.nonzero(x[int(row[0]), 0] > 127)
        found = across.min(), down.min(), across.max() + 1, down.max() + 1
        assert_allclose(row[3:7] * [60, 56, 60, 56], found, atol=2.6)


def test_expansion_draws_a_ratio_and_a_place_and_fills_with_the_mean():
    transform = f"expand_param {{ prob: 0.6 max_expand_ratio: 3 }} mean_value: [10, 20.4, 30] {SMALL}"
    x, truth = first_batch([record(np.full((3, 90, 90), 200, np.uint8), [(1, 0, 0, 1, 1)], False)], transform, "", 2000)
    side = truth[:, 5] - truth[:, 3]
    ratios, places = 1 / side[side < 1], truth[side < 1, 3:5] / (1 - side[side < 1, None])
    assert_allclose([len(ratios) / 2000, ratios.mean(), ratios.std()], [0.6, 2, 3**-0.5], atol=0.04)
    assert_allclose([places.mean(0), places.std(0)], [[0.5] * 2, [12**-0.5] * 2], atol=0.04)
    assert_allclose(x.min((0, 2, 3)), [0, -0.4, 0], atol=1e-5)


def test_a_free_sampler_draws_scale_and_aspect_uniformly():
    windows, _ = windows_drawn(sampler(), count=600)
    width, height = (windows[:, 2:] - windows[:, :2]).T
    scale, rng = np.sqrt(width * height), np.random.default_rng(0)
    s = rng.uniform(0.3, 1, 10**5)
    aspect = np.clip(rng.uniform(0.5, 2, 10**5), s**2, s**-2)
    found = scale.mean(), scale.std(), (width / height).mean(), windows[:, ::2].mean()
    assert_allclose(found, [s.mean(), s.std(), aspect.mean(), 0.5], atol=0.035)


def test_one_object_must_meet_every_bound():
    bounds = "min_jaccard_overlap: 0.2 max_jaccard_overlap: 0.4 min_object_coverage: 0.8 max_sample_coverage: 0.3"
    objects = [(1, 0.9, 0.9, 1, 1), (2, *BOX)]
    windows, _ = windows_drawn(sampler(bounds, "max_sample: 1 max_trials: 400"), objects, count=100)
    common = (np.minimum(windows[:, 2:], BOX[2:]) - np.maximum(windows[:, :2], BOX[:2])).prod(1)
    area = (windows[:, 2:] - windows[:, :2]).prod(1)
    assert (common / (area + 0.125 - common)).min() > 0.18
    assert (common / 0.125).min() > 0.75 and (common / area).max() < 0.32


@pytest.mark.parametrize(
    ("own", "whole"),
    [
        (sampler("min_jaccard_overlap: 0"), 1),  # no object, so none can meet it
        (sampler(more="use_original_image: false"), 1),
        ("batch_sampler { max_trials: 9 max_sample: 1 }" + sampler(more="max_sample: 3"), 0.25),
        ("batch_sampler { max_trials: 3 }" + sampler(), 0.75),
    ],
)
def test_all_accepted_windows_are_equally_likely(own, whole):
    windows, _ = windows_drawn(own, count=400)
    assert (windows == [0, 0, 1, 1]).all(1).mean() == pytest.approx(whole, abs=0.06)


def test_each_distortion_has_its_own_chance_and_range():
    image = np.uint8([60, 100, 140]).reshape(3, 1, 1)

    def colours(settings):
        return first_batch([record(image, encoded=False)], f"distort_param {{ {settings} }}", count=1000)[0][:, :, 0, 0]

    added = colours("brightness_prob: 0.3 brightness_delta: 40") - image.T[0]
    assert (added == added[:, :1]).all() and (added.min(), added.max()) == (-40, 40)
    assert (added != 0).mean() == pytest.approx(0.3, abs=0.05)
    factors = colours("contrast_prob: 1 contrast_lower: 0.5 contrast_upper: 1.5")[:, 1] / 100
    assert_allclose([factors.min(), factors.mean(), factors.max()], [0.5, 1, 1.5], atol=0.03)
    assert np.unique(colours("saturation_prob: 1 saturation_lower: 0 saturation_upper: 0")).tolist() == [140]
    turned = colours("hue_prob: 1 hue_delta: 10")  # a step of hue is a thirtieth of the spread
    assert_allclose([turned.min(0), turned.max(0)], [[60, 73, 140], [60, 127, 140]], atol=1)
    assert len(np.unique(colours("random_order_prob: 1"), axis=0)) == 6


def test_noise_comes_after_resizing():
    settings = "posterize: true inverse: true saltpepper: true saltpepper_param { fraction: 0.1 value: [1, 2, 3] }"
    transform = f"resize_param {{ height: 20 width: 30 }} noise_param {{ {settings} }}"
    x, _ = first_batch([record(np.full((3, 2, 2), 70, np.uint8))], transform, count=2)
    salted = x[:, 2] == 3
    assert (np.where(salted[:, None], np.reshape([1, 2, 3], (3, 1, 1)), 255 - 96) == x).all()
    assert 50 < salted[0].sum() <= 60 and (salted[0] != salted[1]).any()


@pytest.mark.parametrize("crop", [0, 2])
def test_a_mean_file_lies_under_the_resized_picture_or_the_crop(crop):
    mean = noise(3, crop or 4, crop or 4).astype(np.float32)
    transform = f"{SMALL} crop_size: 2 cvt_bgr2rgb: true {write_mean(mean)}"
    x, _ = first_batch([record(np.uint8([5, 6, 7]).reshape(3, 1, 1))], transform, phase=pb.TEST)
    assert_array_equal(x[0], np.reshape([7, 6, 5], (3, 1, 1)) - (mean if crop else mean[:, 1:3, 1:3]))


@pytest.mark.parametrize("difficult", [True, False])
def test_yolos_objects(difficult):
    records = [record(noise(3, 4, 4)), record(noise(3, 4, 4), [(3, 0, 0, 1, 1, True), (1, *BOX)])]
    _, truth = first_batch(records, "", f"yolo_data_type: 1 yolo_data_jitter: 0 train_diffcult: {difficult}", 2)
    expected = np.zeros((2, 1, 300, 5))
    expected[1, 0, : 1 + difficult] = [[2, 0.5, 0.5, 1, 1], [0, 0.5, 0.375, 0.5, 0.25]][not difficult :]
    assert_array_equal(truth, expected)


def test_yolos_jitter_needs_no_field_in_a_net_of_its_fork():
    windows, _ = windows_drawn("yolo_data_jitter: 0.6", count=600)
    sides = windows[:, 2:] - windows[:, :2]
    assert_allclose([(sides == 1).all(1).mean(), sides.mean(), sides.min()], [0.2, 1 - 0.7 * 0.3, 0.4], atol=0.04)
    for line in "", "# fork: yolo\n":
        x, _ = step(build(line + annotated_layer(SMALL, data="batch_size: 4"), seed=3))
        assert (x != x[0]).any() == bool(line)


def test_several_resize_params_are_drawn_for_ten_batches_at_a_time():
    write_records([record(noise(1, 2, 2), encoded=False)])
    chances = {2: 0, 3: 0.7, 4: 0.3}
    net = build(
        annotated_layer(" ".join(f"resize_param {{ prob: {p} height: {n} width: 1 }}" for n, p in chances.items()))
    )
    assert net.blobs["x"].shape == (1, 1, 2, 1)
    heights = np.reshape([step(net)[0].shape[2] for _ in range(200)], (20, 10))
    assert (heights == heights[:, :1]).all() and set(heights.flat) == {3, 4} and (heights == 3).mean() > 0.5


def test_a_record_is_augmented_by_the_seed_and_its_position_alone(always_in_threads):
    write_records(mixed_records())

    def pictures(data, passes, seed=1):
        net = build(annotated_layer(EVERYTHING, SAMPLERS, f"shuffle: true rand_skip: 4 {data}"), seed=seed)
        return np.concatenate([step(net)[0] for _ in range(passes)])

    expected = pictures("batch_size: 12 threads: 1 prefetch: 0", 1)
    assert_array_equal(pictures("batch_size: 4 threads: 3", 3), expected)
    assert_array_equal(pictures("batch_size: 1", 12), expected)
    assert len(np.unique(np.concatenate([expected, pictures("batch_size: 12", 1, seed=2)]), axis=0)) == 24


def test_training_resumes_with_the_same_bits(always_in_threads):
    write_records(mixed_records())
    Path("net.prototxt").write_text(
        annotated_layer(EVERYTHING, SAMPLERS, "batch_size: 3")
        + """layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 1 }
          loss_weight: 1 }"""
    )
    Path("solver").write_text('net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" snapshot: 2 snapshot_prefix: "s"')
    (whole := caffe.get_solver("solver")).step(4)
    (resumed := caffe.get_solver("solver")).restore("s_iter_2.solverstate")
    resumed.step(2)
    assert whole.net.params["fc"][0].data.any()
    assert_array_equal(resumed.net.params["fc"][0].data, whole.net.params["fc"][0].data)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system does not fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_threads_start_again_after_a_fork_and_end_with_the_net(always_in_threads):
    write_records(mixed_records())
    before, nets = set(threading.enumerate()), [build(annotated_layer(EVERYTHING, data="batch_size: 3 prefetch: 1"))]
    step(nets[0])
    child = multiprocessing.get_context("fork").Process(target=lambda: np.save("x", [step(nets[0])[0] for _ in "abc"]))
    child.start()
    child.join(60)
    child.kill()
    assert_array_equal(np.load("x.npy"), [step(nets[0])[0] for _ in "abc"])
    threads = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("isobrew-data")]
    nets.clear()
    gc.collect()
    for thread in threads:
        thread.join(30)
    assert len(threads) > 1 and not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(("kind", "write"), [("Data", write_database), ("ImageData", write_images)])
def test_other_layers_resize_and_crop(kind, write):
    settings = write(images := [noise(3, 5, 9), noise(3, 7, 4)]) + " batch_size: 2"
    x, labels = take(source_net(kind, settings, f"{SMALL} crop_h: 2 crop_w: 4", phase=pb.TEST))
    assert_array_equal(x.transpose(0, 2, 3, 1), [resize(image.transpose(1, 2, 0), 4, 4)[1:3] for image in images])
    assert labels.tolist() == [0, 1]
    with pytest.raises(ModelError, match=f"{kind} does not have SSD's distort_param"):
        source_net(kind, settings, DISTORT)


@pytest.mark.parametrize(
    ("transform", "own", "complaint"),
    [
        ("resize_param { height: 3 }", "", "needs a height and a width"),
        (SMALL * 2, "", "add up to 1, not to 2"),
        ("resize_param { height: 3 width: 3 resize_mode: FIT_SMALL_SIZE }", "", "needs batch_size: 1"),
        ("crop_w: 2", "", "both crop_h and crop_w"),
        ("expand_param {}", "", "max_expand_ratio must be above 1"),
        ("distort_param { hue_prob: 1 hue_delta: -1 }", "", "hue_delta must be 0 or more"),
        ("distort_param { contrast_prob: 1 contrast_lower: 2 }", "", "contrast_lower <= contrast_upper"),
        ("noise_param { convert_to_lab: true }", "", "convert_to_lab"),
        ("noise_param { saltpepper: true }", "", "needs a value"),
        ("", "batch_sampler { sampler { max_scale: 2 } }", "max_scale <= 1"),
        ("", "batch_sampler { sampler { min_aspect_ratio: 0 } }", "0 < min_aspect_ratio"),
        ("", "batch_sampler { max_trials: 4000000000 }", "the sum of max_trials"),
        ("", "yolo_data_type: 2", "must be 0 or 1"),
        ("", "yolo_data_jitter: 2", "from 0 to 1"),
        ("", "yolo_data_type: 1 difficult_label_warmup: true", "difficult_label_warmup"),
    ],
)
def test_settings_that_are_refused(transform, own, complaint):
    with pytest.raises(ModelError, match=re.escape(complaint)):
        first_batch([record(noise(3, 4, 4))], transform, own, 2)


@pytest.mark.parametrize(
    ("second", "transform", "complaint"),
    [
        (datum(noise(3, 4, 4), 1), "", "it is not an AnnotatedDatum"),
        (b"\xff\xff", "", "it is not an AnnotatedDatum"),
        (record(noise(3, 4, 4), None), "", "it has no type"),
        (record(noise(3, 4, 4), [(1, 0, 0, np.nan, 1)]), "", "is not finite"),
        (record(noise(3, 4, 4), [(1, *BOX)] * 301), "", "more than the 300 objects"),
        (record(noise(1, 4, 4)), SMALL, "set force_color"),
        (record(noise(3, 4, 5)), "", "add a resize_param"),
        (record(noise(3, 2, 5)), "crop_size: 3", "but the crop is 3x3"),
        (record(noise(3, 4, 4).astype(np.float32), encoded=False), SMALL, "it holds floats"),
    ],
    ids=range(9),
)
def test_a_bad_record_is_named(second, transform, complaint, always_in_threads):
    with pytest.raises(InputError, match=f'record "00000001" of db: .*{complaint}'):
        first_batch([record(noise(3, 4, 4)), second], transform, "yolo_data_type: 1 yolo_data_jitter: 0", 2)


@pytest.mark.parametrize(
    "transform", ["mean_value: [1, 2]", "resize_param { height: 2 width: 3 resize_mode: 3 pad_value: [1, 2] }"]
)
def test_a_colour_needs_a_value_for_each_channel(transform):
    with pytest.raises(Error, match=r"it has 3 channel\(s\), but \w+_value has 2"):
        first_batch([record(noise(3, 4, 4))], transform)

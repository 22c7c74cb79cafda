"""NVCaffe's and Intel's random resizing."""

import numpy as np
import pytest
from data_support import build, noise, source_layer, source_net, take, write_database, write_images, write_mean

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.schema import pb

cv2 = pytest.importorskip("cv2")
IMAGE = noise(3, 20, 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def samples(transform, count=1, image=IMAGE, **options):
    net = source_net("Data", write_database([image]) + " batch_size: 1", transform, **options)
    return [take(net)[0][0] for _ in range(count)]


def sizes(transform, count=60, **options):
    return {sample.shape[1:] for sample in samples(transform, count, **options)}


def resized(height, width, method, image=IMAGE):
    return cv2.resize(image.transpose(1, 2, 0), (width, height), interpolation=method).transpose(2, 0, 1)


def side(least, most):
    return f"img_rand_resize_lower: {least} img_rand_resize_upper: {most} "


def intel(least, most, modes=""):
    return f"random_resize_param {{ min_size: {least} max_size: {most} resize_param {{ {modes} }} }} "


def old(least, most):
    return f"var_sz_img_rand_resize_lower: {least} var_sz_img_rand_resize_upper: {most} "


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (side(10, 12), {(10, 15), (11, 17), (12, 18)}),
        (side(40, 40), {(20, 30)}),
        (side(40, 40) + "allow_upscale: true", {(40, 60)}),
        (side(10, 10) + "rand_resize_ratio_lower: 1 rand_resize_ratio_upper: 1.2", {(10, 10), (10, 11), (10, 12)}),
        ("vertical_stretch_lower: 0.9 vertical_stretch_upper: 1.1", {(18, 30), (19, 30), (20, 30)}),
        ("horizontal_stretch_lower: 0.5 horizontal_stretch_upper: 0.5", {(20, 15)}),
        (old(10, 12), {(10, 15), (11, 17), (12, 18)}),
        (old(10, 12) + "var_sz_img_rand_crop: 9 var_sz_img_center_crop: 4", {(4, 4)}),
        (intel(10, 12), {(10, 15), (11, 16), (12, 18)}),
        (intel(28, 0), {(28, 42), (29, 43), (30, 45)}),
    ],
)
def test_sizes(transform, expected):
    assert sizes(transform) == expected


def test_either_side_of_a_square_may_become_the_longer():
    transform = side(10, 10) + "rand_resize_ratio_lower: 2 rand_resize_ratio_upper: 2"
    assert sizes(transform, 20, image=IMAGE[:, :, :20]) == {(10, 20), (20, 10)}


@pytest.mark.parametrize(
    ("transform", "size", "method"),
    [
        (side(8, 8), (8, 12), "NEAREST"),
        (side(8, 8) + "interpolation_algo_down: INTER_AREA", (8, 12), "AREA"),
        (side(30, 30) + "allow_upscale: true", (30, 45), "CUBIC"),
        (side(30, 30) + "allow_upscale: true interpolation_algo_up: INTER_LINEAR", (30, 45), "LINEAR"),
        (old(8, 8), (8, 12), "AREA"),
        (old(30, 30), (30, 45), "CUBIC"),
        (intel(8, 8), (8, 12), "LINEAR"),
        (intel(8, 8, "interp_mode: LANCZOS4"), (8, 12), "LANCZOS4"),
    ],
)
def test_interpolation(transform, size, method):
    np.testing.assert_allclose(samples(transform)[0], resized(*size, getattr(cv2, f"INTER_{method}")), atol=1)


def test_intel_draws_among_its_interpolations():
    found = {x.tobytes() for x in samples(intel(8, 8, "interp_mode: [LINEAR, NEAREST, AREA]"), 30)}
    assert len(found) == 3


def test_nvcaffe_never_goes_below_the_crop_and_takes_the_means_centre():
    mean = noise(3, 14, 16).astype(np.float32)
    small = resized(10, 12, cv2.INTER_NEAREST)
    expected = {(small[:, :, k : k + 10] - mean[:, 2:12, 3:13]).tobytes() for k in range(3)}
    assert {x.tobytes() for x in samples(side(8, 8) + f"crop_size: 10 {write_mean(mean)}", 30)} == expected


def test_in_an_nvcaffe_net_the_means_centre_serves_images_of_other_sizes():
    mean = noise(3, 14, 16).astype(np.float32)
    text = source_layer("Data", write_database([IMAGE]) + " batch_size: 1", f"crop_size: 10 {write_mean(mean)}")
    x = take(build(f"# fork: nvcaffe\n{text}", pb.TEST))[0]
    assert np.array_equal(x[0], IMAGE[:, 5:15, 10:20] - mean[:, 2:12, 3:13])
    with pytest.raises(InputError, match="the mean_file's is"):
        build(text, pb.TEST)


def test_intels_windows_have_the_areas_and_shapes_asked_for():
    rows, columns = np.indices((200, 200), np.uint8)
    settings = "min_area_ratio: 0.1 max_area_ratio: 0.4 aspect_ratio_change: 0.75 resize_param { interp_mode: NEAREST }"
    source = write_database([np.stack([rows, columns, rows])]) + " batch_size: 300"
    x = take(source_net("Data", source, f"crop_size: 50 random_aspect_ratio_param {{ {settings} }}"))[0]
    heights, widths = ((x[:, k, -1, -1] - x[:, k, 0, 0]) * 50 / 49 for k in range(2))
    areas, ratios = heights * widths / 200**2, heights / widths
    np.testing.assert_allclose([areas.min(), areas.mean(), areas.max()], [0.1, 0.25, 0.4], atol=0.02)
    np.testing.assert_allclose([ratios.min(), np.median(ratios), ratios.max()], [9 / 16, 1, 16 / 9], atol=0.08)
    assert x[:, :2, 0, 0].min() < 3
    assert x[:, :2, -1, -1].max() > 195


def test_when_no_window_fits_the_shorter_side_gets_the_crops_size():
    (x,) = samples("crop_size: 10 random_aspect_ratio_param { min_area_ratio: 1 }", phase=pb.TEST)
    assert np.array_equal(x, resized(10, 15, cv2.INTER_LINEAR)[:, :, 2:12])


def test_a_transforms_own_seed_replaces_the_nets():
    def first(seed, more=""):
        return samples(side(10, 19) + "crop_size: 5 " + more, seed=seed)[0].tobytes()

    assert first(1) != first(2)
    assert first(1, "random_seed: 2") == first(3, "random_seed: 2") == first(2)


def test_image_data_resizes_by_its_short_side():
    x = take(source_net("ImageData", write_images([IMAGE]) + " short_side: 11 new_height: 3 new_width: 3"))[0]
    assert np.array_equal(x[0], resized(11, 16, cv2.INTER_LINEAR))


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (side(9, 8), ModelError, "above its upper"),
        (old(9, 0), ModelError, "or neither"),
        (side(8, 8) + intel(8, 8), ModelError, "two kinds"),
        ("vertical_stretch_upper: inf", ModelError, "finite"),
        (intel(8, 8, "resize_mode: FIT_SMALL_SIZE"), ModelError, "but WARP"),
        ("random_aspect_ratio_param {}", ModelError, "needs a crop_size"),
        ("crop_size: 4 random_aspect_ratio_param { aspect_ratio_change: 2 }", ModelError, "aspect_ratio_change"),
        ("scale_factors: 2", ModelError, "Data has no scale_factors"),
        (intel(40, 0), InputError, 'record "00000000" of db: .* at least 40 and at most 30'),
        (side(8, 8) + "crop_size: 25", InputError, "crop_size is 25"),
        ("var_sz_img_rand_crop: 25", InputError, "the crop's is"),
    ],
)
def test_refusals(transform, error, message):
    with pytest.raises(error, match=message):
        samples(transform)


def test_floats_are_not_resized():
    with pytest.raises(InputError, match="needs bytes"):
        samples(side(8, 8), image=IMAGE.astype(np.float32))

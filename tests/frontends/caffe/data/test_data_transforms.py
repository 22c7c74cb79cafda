import numpy as np
import pytest
from data_support import noise, source_net, take, write_database, write_images, write_mean, write_windows
from numpy.testing import assert_array_equal
from support import assert_same_bits

from isobrew.errors import Error, InputError, ModelWarning
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.pictures.resizing import resize

IMAGES = noise(2, 3, 5, 6)
MEAN = np.random.default_rng(1).uniform(90, 130, IMAGES.shape[1:]).astype(np.float32)
SCALE = np.float32(0.017)


def resized(image, height, width):
    return np.array([resize(plane[:, :, None], height, width)[:, :, 0] for plane in image])


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("crop", [0, 3])
@pytest.mark.parametrize("mean", ["none", "value", "values", "file"])
def test_mean_scale_and_central_crop(mean, crop):
    text, subtracted = {
        "none": ("", np.float32(0)),
        "value": ("mean_value: 100.3", np.float32(100.3)),
        "values": ("mean_value: [1.1, 2, 3]", np.float32([1.1, 2, 3])[:, None, None]),
        "file": (write_mean(MEAN), MEAN),
    }[mean]
    settings = write_database(IMAGES) + " batch_size: 2"
    x, _ = take(source_net("Data", settings, f"{text} scale: 0.017 crop_size: {crop}", phase=pb.TEST))
    expected = (IMAGES - subtracted) * SCALE
    assert_same_bits(x, expected[:, :, 1:4, 1:4] if crop else expected)


@pytest.mark.parametrize("phase", [pb.TRAIN, pb.TEST])
def test_crops_and_mirrors_are_uniform_and_independent(phase):
    transform = f"{write_mean(MEAN)} crop_size: 3 mirror: true"
    x, _ = take(source_net("Data", write_database(IMAGES[:1]) + " batch_size: 240", transform, phase=phase), 10)
    corners = list(np.ndindex(3, 4)) if phase == pb.TRAIN else [(1, 1)]
    choices = [(IMAGES[0] - MEAN)[:, i : i + 3, j : j + 3][..., ::step] for i, j in corners for step in (1, -1)]
    counts = np.array([(x == choice).all((1, 2, 3)).sum() for choice in choices])
    assert counts.sum() == len(x)
    assert np.abs(counts - counts.mean()).max() < 4 * np.sqrt(counts.mean())


def test_images_of_different_sizes_are_cropped_or_resized():
    images = [IMAGES[0], noise(3, 9, 4)]
    settings = write_images(images) + " batch_size: 2"
    x, _ = take(source_net("ImageData", settings, "crop_size: 4", phase=pb.TEST))
    assert_array_equal(x, [images[0][:, :4, 1:5], images[1][:, 2:6]])
    x, _ = take(source_net("ImageData", settings + " new_height: 3 new_width: 7"))
    assert_array_equal(x, [resized(image, 3, 7) for image in images])


def test_grey_and_colour():
    settings = write_images(IMAGES[:, :1]) + " batch_size: 2"
    assert_array_equal(take(source_net("ImageData", settings + " is_color: false"))[0], IMAGES[:, :1])
    assert_array_equal(take(source_net("ImageData", settings))[0], IMAGES[:, [0, 0, 0]])


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ("crop_size: 6", "crop_size is 6"),
        ("mean_value: [1, 2]", "mean_value has 2"),
        ('mean_file: "mean.binaryproto"', r"mean_file's is \(3, 4, 6\)"),
        ('mean_file: "mean.binaryproto" mean_value: 1', "not both"),
        ('mean_file: "gone"', "gone: no such file"),
        ("force_color: true force_gray: true", "not both"),
    ],
)
def test_transforms_that_do_not_fit(transform, cause):
    write_mean(MEAN[:, 1:])
    with pytest.raises(Error, match=cause):
        source_net("Data", write_database(IMAGES) + " batch_size: 2", transform)


def test_windows_are_sampled_evenly_background_first():
    windows = "1 0.5 0 0 2 2", "2 0.9 3 2 5 4", "3 0.3 1 1 3 3", "4 0.1 2 0 4 2"
    settings = write_windows(IMAGES[0], *windows) + " batch_size: 8 fg_fraction: 0.3 bg_threshold: 0.2 scale: 0.017"
    x, labels = take(source_net("WindowData", settings, f"crop_size: 3 mirror: true {write_mean(MEAN)}"), 100)
    assert_array_equal(labels.reshape(-1, 8) > 0, [[False] * 6 + [True] * 2] * 100)
    assert 70 < (labels == 1).sum() < 130
    for label, (top, left) in enumerate([(0, 2), (0, 0), (2, 3)]):
        pixels, rows = IMAGES[0][:, top : top + 3, left : left + 3], x[labels == label]
        plain, mirrored = ((rows == (pixels[..., ::s] - MEAN[:, 1:4, 1:4]) * SCALE).all((1, 2, 3)) for s in (1, -1))
        assert (plain ^ mirrored).all()
        assert 0.3 < mirrored.mean() < 0.7


def test_context_outside_the_image_is_zero():
    # The 4x4 box grows to -2..6, nine pixels that are warped to eight; 0..6 are in the image and fill 2..7.
    image = noise(3, 12, 12)
    settings = write_windows(image, "1 1 0 0 3 3") + " batch_size: 20 fg_fraction: 1 context_pad: 2"
    x, _ = take(source_net("WindowData", settings, "crop_size: 8 mean_value: 0.5 mirror: true"))
    expected = np.zeros((3, 8, 8), np.float32)
    expected[:, 2:, 2:] = resized(image[:, :7, :7], 6, 6) - 0.5
    assert {row.tobytes() for row in x} == {expected.tobytes(), expected[..., ::-1].tobytes()}


def test_a_window_outside_its_image_is_named():
    settings = write_windows(IMAGES[0], "1 1 0 0 6 3") + " batch_size: 1 fg_fraction: 1"
    with pytest.warns(ModelWarning, match="scale in transform_param"):
        net = source_net("WindowData", settings, "crop_size: 3 scale: 2")
    with pytest.raises(InputError, match=r"line 7 of list.txt: \(0, 0, 6, 3\) is not a box in the 6x5 image"):
        net.forward()

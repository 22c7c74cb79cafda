"""The compiled distortion and resizing, and the filters, against OpenCV doing each step in full."""

import hashlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isobrew.ir.random import host_words
from isobrew.pictures import colours, distortion, draws, filters, windows
from isobrew.pictures.distortion import Distortion
from isobrew.pictures.windows import resize_window

# The share of values that may be one level from OpenCV's, whose vector code rounds its own way
INTERPOLATIONS = {"NEAREST": 0, "LINEAR": 0, "AREA": 0.001, "CUBIC": 0.01, "LANCZOS4": 0.001}
VIEWS = (
    lambda image: image,
    lambda image: image[:, :, 2::-1],
    lambda image: image[:, :, :1],
    lambda image: image[::-1, ::-1, :3],
    lambda image: np.asfortranarray(image[:, :, :3]),
)


@pytest.fixture
def cv2():
    return pytest.importorskip("cv2")


def cases():
    """A picture, a window of a canvas with a margin of 30 around it, and a size; some at exact ratios."""
    rng = np.random.RandomState(0)
    for k in range(150):
        rows, columns, height, width, *window = rng.randint(1, rng.choice([5, 30, 60]), 6).tolist()
        image = VIEWS[k % len(VIEWS)](rng.randint(0, 256, (rows, columns, 4), np.uint8))
        corner = rng.randint(-30, 1, 2).tolist() if k % 2 else [rng.randint(rows), rng.randint(columns)]
        window = np.minimum(window, np.add([rows, columns], 30) - corner).tolist()
        if k % 3 == 0:
            height, width = (max(side // rng.randint(1, 4), 1) for side in window)
        yield image, (*corner, *window), (height, width)


@pytest.mark.parametrize("name", INTERPOLATIONS)
def test_a_window_of_a_canvas_is_resized_as_by_opencv(name, cv2):
    errors = []
    for image, (top, left, rows, columns), size in cases():
        fill = bytes([9, 200, 77, 130][: image.shape[2]])
        canvas = np.dstack([np.pad(image[:, :, k], 30, constant_values=value) for k, value in enumerate(fill)])
        cut = canvas[30 + top :, 30 + left :][:rows, :columns].copy()
        expected = np.atleast_3d(cv2.resize(cut, size[::-1], interpolation=getattr(cv2, f"INTER_{name}")))
        found = resize_window(image, (top, left, rows, columns), size, name, fill).transpose(1, 2, 0)
        errors += abs(found.astype(int) - expected).ravel().tolist()
    assert max(errors) <= 1 and np.mean(errors) <= INTERPOLATIONS[name]


def distorted(image, change, order=(0, 1, 2)):
    return resize_window(image, (0, 0, *image.shape[:2]), image.shape[:2], "LINEAR", b"", change, order)


def test_brightness_and_contrast_round_and_saturate_in_turn():
    image = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    expected = np.clip(np.rint(np.clip(np.rint(image - 20.25), 0, 255) * 1.5), 0, 255)
    assert_array_equal(distorted(image, Distortion(-20.25, 1.5, saturation=0.3, hue=40))[0], expected[:, :, 0])


@pytest.mark.parametrize("change", [Distortion(saturation=0.6), Distortion(saturation=1.4), Distortion(hue=-17.2),
                                    Distortion(hue=90)])  # fmt: skip
def test_saturation_and_hue_go_through_opencvs_hsv(change, cv2):
    image = np.random.RandomState(0).randint(0, 256, (60, 50, 4), np.uint8)[:, :, 2::-1]
    hsv = cv2.cvtColor(image.copy(), cv2.COLOR_BGR2HSV) * np.float32([1, change.saturation, 1])
    hsv = np.clip(np.rint(hsv + np.float32([change.hue, 0, 0])), 0, 255).astype(np.uint8)
    expected = cv2.cvtColor(hsv.reshape(-1, 1, 3), cv2.COLOR_HSV2BGR)  # its vector code would round down
    errors = abs(distorted(image, change).reshape(3, -1).T.astype(int) - expected[:, 0])
    assert errors.max() <= 1 and errors.mean() < 0.01


def test_channels_move_and_alpha_stays():
    image = np.random.RandomState(0).randint(0, 200, (3, 19, 4), np.uint8)
    expected = image[:, :, [2, 0, 1, 3]] + np.uint8([5, 5, 5, 0])
    assert_array_equal(distorted(image, Distortion(5), (1, 2, 0)).transpose(1, 2, 0), expected)


@pytest.mark.parametrize("cpu", ["native", "avx2", "generic"])
def test_every_instruction_set_gives_the_pinned_bytes(cpu, monkeypatch):
    monkeypatch.setenv("ISOBREW_CPU", cpu)
    kernels = {sums: windows._kernel.__wrapped__(sums) for sums in ("short", "exact", "float")}
    distorting, drawing = distortion.kernel.__wrapped__(), draws.kernel.__wrapped__()
    monkeypatch.setattr(windows, "_kernel", kernels.get)
    monkeypatch.setattr(distortion, "kernel", lambda: distorting)
    monkeypatch.setattr(draws, "kernel", lambda: drawing)
    change = Distortion(11.3, 0.8, 1.3, -9.6, 1.1)
    pixels = [resize_window(*case, name, b"abc", change).tobytes() for name in INTERPOLATIONS for case in cases()]
    assert hashlib.sha256(b"".join(pixels)).hexdigest()[:16] == "ed619b6389a7eb65"
    found = draws.uniform(2**63 + 5, -7, 2**32 - 1, 2, 21)
    for row in range(2):
        assert_array_equal(found[:, row] * 2**24, host_words(2**63 + 5, -7, 2**32 - 1 + row, 21) >> 8)


@pytest.mark.parametrize("size", [(1, 2), (5, 9), (64, 40), (64, 43), (150, 131)])
def test_the_filters_are_opencvs(size, cv2):
    image = (np.random.RandomState(0).randint(0, 16, (*size, 3)) ** 2).astype(np.uint8)
    planes = image.transpose(2, 0, 1)

    def in_luma(change):
        luma, cr, cb = cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2YCrCb))
        return cv2.cvtColor(cv2.merge([change(luma), cr, cb]), cv2.COLOR_YCrCb2BGR)

    jpeg = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 40])[1], cv2.IMREAD_COLOR)
    for found, expected, tolerance in [
        (filters.decolorize(planes), np.dstack([cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)] * 3), 0),
        (filters.blur(planes), cv2.GaussianBlur(image, (7, 7), 1.5), 0),
        (filters.erode(planes), cv2.erode(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))), 0),
        (filters.equalize(planes), in_luma(cv2.equalizeHist), 0),
        (filters.equalize_locally(planes), in_luma(cv2.createCLAHE(4).apply), 1),  # OpenCV may fuse its products
        (filters.through_jpeg(planes, 40), jpeg, 0),
        (filters.posterize(planes), image // 64 * 64 + 32, 0),
        (colours.convert(colours.to_hsv, planes), cv2.cvtColor(image, cv2.COLOR_BGR2HSV), 0),
    ]:
        assert abs(found.transpose(1, 2, 0).astype(int) - expected).max() <= tolerance

import hashlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from isobrew.errors import Error
from isobrew.pictures import resizing
from isobrew.pictures.resizing import LINEAR, LINEAR_EXACT, resize

SEEDS = {"sizes": (2, 40)}
RULES = {"INTER_LINEAR": LINEAR, "INTER_LINEAR_EXACT": LINEAR_EXACT}
DIGESTS = {"INTER_LINEAR": "5d320025c3e13ee6", "INTER_LINEAR_EXACT": "deec68110d5c615e"}  # of OpenCV 4.14's results
VIEWS = (
    lambda image: image,
    lambda image: image[:, :, 2::-1],
    lambda image: image[::-1, ::-1],
    lambda image: image[:, :, -1:],
    lambda image: image.transpose(1, 0, 2)[:, ::-1],
    lambda image: np.asfortranarray(image),
    lambda image: np.broadcast_to(image[:, :, :1], (*image.shape[:2], 3)),
    lambda image: np.broadcast_to(image[:, :1], image.shape),
)


def cases(seed):
    """Pictures in every layout that the decoders give, and the sizes to resize them to, some of them exact ratios."""
    rng = np.random.RandomState(seed)
    for k in range(400):
        rows, columns, height, width = rng.randint(
            1, rng.choice([4, 40, 90, 600], p=[0.3, 0.4, 0.28, 0.02]), 4
        ).tolist()
        image = VIEWS[k % len(VIEWS)](rng.randint(0, 256, (rows, columns, rng.choice([1, 3, 4])), np.uint8))
        if k % 5 == 0:
            height, width = (max(int(side * rng.choice([0.5, 0.5, 0.25, 1, 2])), 1) for side in image.shape[:2])
        yield image, height, width


@pytest.mark.parametrize("rule", RULES)
def test_opencv_gives_the_same_pixels(rule, sizes_seed):
    cv2 = pytest.importorskip("cv2")
    for image, height, width in cases(sizes_seed):
        expected = cv2.resize(np.ascontiguousarray(image), (width, height), interpolation=getattr(cv2, rule))
        assert_array_equal(resize(image, height, width, RULES[rule]), np.atleast_3d(expected))


@pytest.mark.parametrize("cpu", ["native", "avx2", "generic"])
@pytest.mark.parametrize("rule", RULES)
def test_the_pixels_are_pinned(rule, cpu, monkeypatch):
    monkeypatch.setenv("ISOBREW_CPU", cpu)
    kernel = resizing._kernel.__wrapped__(RULES[rule])
    monkeypatch.setattr(resizing, "_kernel", lambda rule: kernel)
    pixels = b"".join(resize(*case, RULES[rule]).tobytes() for case in cases(0))
    assert hashlib.sha256(pixels).hexdigest()[:16] == DIGESTS[rule]


def test_half_the_size_is_the_mean_of_four():
    image = np.random.RandomState(0).randint(0, 256, (20, 34, 3), np.uint8)
    assert_array_equal(resize(image, 10, 17), (image.reshape(10, 2, 17, 2, 3).sum((1, 3)) + 2) // 4)


def test_an_absurd_size_is_refused():
    with pytest.raises(Error, match="pixels to resize to"):
        resize(np.zeros((2, 2, 3), np.uint8), 2**16, 2**16)

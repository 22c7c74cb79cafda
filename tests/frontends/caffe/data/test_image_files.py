import hashlib
import struct
import warnings
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from picture_corpus import CORPUS, chunk, samples, saved
from PIL import Image, ImageFile

from isobrew.errors import InputError
from isobrew.pictures.images import decode, encode
from isobrew.pictures.resizing import resize

# docs/data.md lists these differences from OpenCV.
REFUSED = {
    f"tiff-16-{kind}" for kind in ("little-None-planes", "big-None-planes", "big-None-inverted", "big-zlib-inverted")
}
ONE_LEVEL_OFF = {"tiff-16-little-zlib-planes", "tiff-16-big-zlib-planes"}
THREE_CHANNELS = {"bmp-masks", "bmp-masks-no-alpha", "gif-animated", *(n for n in CORPUS if n.endswith("unspecified"))}
# Of OpenCV 4.14's pixels, in each of its three modes
DIGESTS = {
    "jpeg": "956203278622d85a",
    "png": "db90694d9d2cdb9a",
    "netpbm": "0ab6928974f1519f",
    "bmp": "2f9bce81e5a85ea3",
    "tiff": "8267b9bbd2efb70b",
    "gif": "6bb48d4378164462",
    "sun": "b19c8d7ae8c0c33a",
}
FAMILIES = [*DIGESTS, "webp", "jp2", "avif"]
PHOTO = resize(samples(3), 70, 90)


@pytest.fixture
def cv2():
    cv2 = pytest.importorskip("cv2")
    if not cv2.__version__.startswith("4.14."):
        pytest.skip("the decoders of other versions of OpenCV have other habits")
    return cv2


def cases(family):
    """Those in which OpenCV is matched exactly. It reads no uncompressed tiles from memory."""
    for name in (name for name in CORPUS if name.startswith(family) and not name.endswith("None-tiles")):
        if name not in REFUSED | ONE_LEVEL_OFF:
            content = CORPUS[name]()
            yield from ((name, content, color) for color in (True, False))
            if name not in THREE_CHANNELS | {"jp2-LA"}:
                yield name, content, None


def ours(content, color):
    try:
        return decode(content, color)
    except InputError as error:
        assert "force_color" in str(error)
        return np.zeros(0)


def theirs(cv2, content, color):
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), -1 if color is None else int(color))
    return np.atleast_3d(pixels) if pixels.dtype == np.uint8 else np.zeros(0)


def digest(family, read):
    pictures = (read(content, color) for _, content, color in cases(family))
    return hashlib.sha256(b"".join(bytes(each.shape) + each.tobytes() for each in pictures)).hexdigest()[:16]


@pytest.mark.parametrize("family", FAMILIES)
def test_opencv_gives_the_same_pixels(family, cv2):
    if family == "avif" and not cv2.haveImageWriter(".avif"):
        pytest.skip("this build of OpenCV, like its wheel for Windows, has no AVIF")
    for name, content, color in cases(family):
        assert_array_equal(ours(content, color), theirs(cv2, content, color), f"{name}, color={color}", strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", DIGESTS)
def test_the_pixels_are_pinned(family):
    assert digest(family, ours) == DIGESTS[family]


def test_the_listed_differences(cv2):
    for name in REFUSED:
        with pytest.raises(InputError, match="does not read"):
            decode(CORPUS[name](), True)
    for content in (CORPUS[name]() for name in ONE_LEVEL_OFF):
        assert np.abs(decode(content, True).astype(int) - theirs(cv2, content, True)).max() <= 1
    for content in (CORPUS[name]() for name in THREE_CHANNELS if "-16-" not in name):
        assert_array_equal(decode(content, None), theirs(cv2, content, None)[:, :, :3])


@pytest.mark.parametrize("name", ["jpeg-2-False", "jpeg-2-True", "png-2-8", "netpbm-6-255", "netpbm-2-255"])
def test_a_file_cut_short_is_an_error_whatever_pillow_was_told(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    content = CORPUS[name]()
    for length in 3, 20, len(content) // 2, len(content) - 30:
        with pytest.raises(InputError, match="cut short"):
            decode(content[:length], True)


def bare_png(width, height, rows, interlaced=False):
    head = chunk(b"IHDR", struct.pack(">IIBB2xB", width, height, 8, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def test_a_png_needs_all_its_rows_and_checksums():
    whole = bare_png(1, 3, b"\0\xa5" * 3)
    assert decode(whole, None).ravel().tolist() == [0xA5] * 3
    for content in bare_png(1, 3, b"\0\1" * 2), bare_png(1, 3, b"\0\1" * 2, True), whole[:-13] + b"?" + whole[-12:]:
        with pytest.raises(InputError, match="damaged"):
            decode(content, None)


@pytest.mark.parametrize("side", [10_000, 40_000])
def test_a_huge_picture_is_refused_without_a_warning(side):
    bmp, gif, limit = saved("BMP", "RGB"), saved("GIF", "P"), Image.MAX_IMAGE_PIXELS
    files = bmp[:18] + struct.pack("<II", side, side) + bmp[26:], gif[:6] + struct.pack("<HH", side, side) + gif[10:]
    with warnings.catch_warnings(action="error"):
        for content in *files, bare_png(4 * side, 4 * side, b""):
            with pytest.raises(InputError, match="over the limit"):
                decode(content, True)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("kind", ["EPS", "PCX", "TGA"])
def test_pillows_other_formats_are_not_tried(kind):
    with pytest.raises(InputError, match="not an image of a type"):
        decode(saved(kind, "RGB"), True)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("extension", ["png", "bmp", "tiff", "pnm", "webp"])
def test_lossless_types_keep_the_pixels(extension, channels):
    assert_array_equal(decode(encode(PHOTO[:, :, :channels], extension), channels == 3), PHOTO[:, :, :channels])


@pytest.mark.parametrize(("extension", "channels"), [("jpg", 1), ("jpg", 3), ("jp2", 1), ("jp2", 3), ("pbm", 1)])
def test_lossy_types_lose_what_opencv_loses(extension, channels, cv2):
    image = PHOTO[:, :, :channels] // 64 * 80
    expected = theirs(cv2, cv2.imencode(f".{extension}", image)[1].tobytes(), None)
    assert_array_equal(decode(encode(image, extension), None), expected)

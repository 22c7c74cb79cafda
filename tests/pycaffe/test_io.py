import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pycaffe_support import in_own_folder, noise, write_picture  # noqa: F401

from caffe import io
from caffe.proto import caffe_pb2
from isobrew.errors import InputError


def test_blobs_come_back():
    data, diff = noise(2, 3), noise(2, 3, seed=1)
    blob = io.array_to_blobproto(data, diff)
    assert io.blobproto_to_array(blob).dtype == np.float64
    np.testing.assert_array_equal([io.blobproto_to_array(blob), io.blobproto_to_array(blob, True)], [data, diff])
    first, second = io.blobprotovector_str_to_arraylist(io.arraylist_to_blobprotovector_str([data, diff[0]]))
    assert (first.tolist(), second.tolist()) == (data.tolist(), diff[0].tolist())
    legacy = caffe_pb2.BlobProto(num=1, channels=2, height=1, width=1, data=[1, 2])
    assert io.blobproto_to_array(legacy).shape == (1, 2, 1, 1)
    with pytest.raises(InputError, match="diff holds 0"):
        io.blobproto_to_array(legacy, return_diff=True)


@pytest.mark.parametrize(("given", "back"), [(np.uint8, np.uint8), (np.float32, np.float64), (int, np.float64)])
def test_datums_come_back(given, back):
    array = np.arange(24, dtype=given).reshape(4, 3, 2).T
    datum = io.array_to_datum(array, np.int64(5))
    result = io.datum_to_array(datum)
    assert (datum.label, result.dtype, result.flags.writeable, result.tolist()) == (5, back, True, array.tolist())


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_load_image(channels):
    pixels = write_picture("é 1.png", 5, 7, channels) / 255
    rgb = np.broadcast_to(pixels[:, :, 2::-1], (5, 7, 3))
    np.testing.assert_allclose(io.load_image(Path("é 1.png")), rgb, atol=1e-6)
    alpha = pixels[:, :, 3:] if channels == 4 else 1
    grey = (rgb * alpha + 1 - alpha) @ [[0.2125], [0.7154], [0.0721]]
    np.testing.assert_allclose(io.load_image("é 1.png", color=False), grey, atol=1e-6)


def test_what_is_no_picture_is_named():
    Path("cat.jpg").write_text("<html>Not found</html>")
    with pytest.raises((OSError, ValueError), match="saved web page"):
        io.load_image("cat.jpg")


def test_resize_image_gives_caffes_values():
    grey = io.resize_image(np.arange(4, dtype=np.uint8).reshape(2, 2, 1), (3, 3))
    np.testing.assert_allclose(grey[:, :, 0] * 6, [[3, 5, 7], [7, 9, 11], [11, 13, 15]], rtol=1e-6)
    shrunk = io.resize_image(np.arange(64.0).reshape(8, 8, 1) ** 2, (2, 2))
    np.testing.assert_allclose(shrunk.ravel(), [358.38043, 480.68973, 2012.5276, 2327.8862], rtol=1e-6)
    assert io.resize_image(np.arange(8.0).reshape(2, 2, 2), (3, 3))[:, :, 0].tolist() == [
        [0, 1, 2],
        [2, 3, 4],
        [4, 5, 6],
    ]
    assert (io.resize_image(np.full((2, 2, 3), 7), (1, 3)) == np.full((1, 3, 3), 7)).all()


def test_oversample_gives_caffes_order():
    crops = io.oversample([np.arange(20).reshape(4, 5, 1)], (1, 2)).reshape(10, 2)
    assert crops[:, 0].tolist() == [0, 3, 15, 18, 6, 1, 4, 16, 19, 7]
    with pytest.raises(InputError, match="too small"):
        io.oversample([noise(4, 5, 1)], (5, 5))


def test_a_transformer_goes_there_and_back_and_spares_its_argument():
    transformer, picture = io.Transformer({"data": (1, 3, 4, 5)}), noise(4, 5, 3)
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_raw_scale("data", 255)
    transformer.preprocess("data", picture)
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_mean("data", np.array([10, 20, 30]))
    transformer.set_input_scale("data", 0.5)
    x = transformer.preprocess("data", picture)
    expected = (noise(4, 5, 3)[:, :, [1, 2, 0]] * 255 - [10, 20, 30]) / 2
    np.testing.assert_allclose(x, expected.transpose(2, 0, 1), atol=1e-4)
    np.testing.assert_allclose(transformer.deprocess("data", x[None]), picture, atol=1e-6)
    transformer.set_mean("data", np.full((3, 9, 9), 2.0))
    np.testing.assert_array_equal(transformer.preprocess("data", np.zeros((8, 8, 3))), np.full((3, 4, 5), -1))


@pytest.mark.parametrize(
    ("method", "name", "value", "message"),
    [
        ("set_raw_scale", "image", 1, "not one of the net inputs: data"),
        ("set_mean", "data", np.zeros(2), "Mean channels"),
        ("set_mean", "data", np.zeros((4, 5, 3)), "Mean shape incompatible"),
        ("set_mean", "data", np.zeros((1, 3, 4, 5)), "Mean shape invalid"),
        ("set_transpose", "data", (1, 0), "3 axes"),
        ("set_channel_swap", "data", (0,), "3 channel"),
    ],
)
def test_settings_that_do_not_fit(method, name, value, message):
    with pytest.raises(InputError, match=message):
        getattr(io.Transformer({"data": (1, 3, 4, 5)}), method)(name, value)


def test_no_picture_is_left_to_opencv(tmp_path):
    (tmp_path / "cv2.py").write_text("raise SystemExit('OpenCV was imported')")
    (tmp_path / "a.pbm").write_bytes(b"P4 2 1 \x80")
    (tmp_path / "b.png").write_bytes(b"no picture")
    script = "import caffe; print(caffe.io.load_image('a.pbm', False).ravel()); caffe.io.load_image('b.png')"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "[0. 1.]"
    assert "could not be decoded" in done.stderr and "OpenCV" not in done.stderr

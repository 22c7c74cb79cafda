"""DenseImageData, ImageLabelmapData and ImageSegData."""

from pathlib import Path

import numpy as np
import pytest
from data_support import build, noise, take, write_image, write_mean
from PIL import Image

from isobrew.errors import InputError, ModelError, ModelWarning
from isobrew.frontends.caffe.formats.schema import pb

DENSE, EDGES, SEG = "DenseImageData", "ImageLabelmapData", "ImageSegData"
GRID = np.arange(30, dtype=np.uint8).reshape(1, 5, 6)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pairs([GRID.repeat(3, 0)], [GRID])


def write_pairs(images, maps):
    for k, (image, labels) in enumerate(zip(images, maps, strict=True)):
        write_image(f"{k}.png", image)
        write_image(f"map{k}.png", labels)
    Path("list.txt").write_text("".join(f"{k}.png map{k}.png\n" for k in range(len(images))))


def pair_net(kind, settings="", transform="", batch=1, more="", **options):
    field = "dense_image_data_param" if kind == DENSE else "image_data_param"
    settings += " label_type: PIXEL" * (kind == SEG and "label_type" not in settings)
    return build(
        f"""layer {{ name: "in" type: "{kind}" top: "x" top: "label" {more} transform_param {{ {transform} }}
        {field} {{ source: "list.txt" batch_size: {batch} {settings} }} }}""",
        **options,
    )


@pytest.mark.parametrize(
    ("kind", "settings", "transform", "phase"),
    [
        (DENSE, "mirror: true crop_height: 3 crop_width: 4", "", pb.TEST),
        (SEG, "", "mirror: true crop_height: 3 crop_width: 4", pb.TRAIN),
    ],
)
def test_every_crop_and_flip_comes_and_treats_both_alike(kind, settings, transform, phase):
    x, labels = take(pair_net(kind, settings, transform + " mean_value: 2 scale: 0.5", 200, phase=phase))
    assert np.array_equal(x, (labels.repeat(3, 1) - 2) / 2)
    windows = [GRID[:, i : i + 3, j : j + 4][:, :, ::step] for i in range(3) for j in range(3) for step in (1, -1)]
    assert {row.tobytes() for row in labels} == {window.astype(np.float32).tobytes() for window in windows}


def test_edges_start_at_128_and_the_mean_file_lies_under_the_crop():
    image, mean = GRID + np.uint8(113), noise(1, 5, 6) / np.float32(512)
    write_pairs([image], [image])
    x, labels = take(
        pair_net(EDGES, "is_color: false", f"crop_size: 4 mirror: true {write_mean(mean)}", 99, phase=pb.TEST)
    )
    windows = [(image - mean)[:, i : i + 4, j : j + 4][:, :, ::s] for i in range(2) for j in range(3) for s in (1, -1)]
    assert {row.tobytes() for row in x} == {window.tobytes() for window in windows}
    assert np.array_equal(labels, x > 127)


def test_a_map_of_zeros_and_ones_has_no_edges():
    write_pairs([GRID], [GRID % 2])
    with pytest.warns(ModelWarning, match="has no edges"):
        pair_net(EDGES)


@pytest.mark.parametrize("kind", [DENSE, SEG])
def test_resizing_never_blends_classes(kind):
    labels = take(pair_net(kind, "new_height: 10 new_width: 18"))[1]
    assert np.array_equal(labels[0], GRID.repeat(2, 1).repeat(3, 2))


def test_scales_are_drawn_and_padded_with_the_mean_and_ignore_label():
    transform = "crop_size: 12 scale_factors: [0.5, 1, 2] mean_value: 0.5"
    net = pair_net(SEG, "ignore_label: -1", transform, 30, 'top: "size"')
    x, labels = take(net)
    assert {((row[0, :, 0] >= 0).sum(), (row[0, 0] >= 0).sum()) for row in labels} == {(2, 3), (5, 6), (10, 12)}
    assert np.array_equal(x == 0, (labels == -1).repeat(3, 1))
    assert (net.blobs["size"].data == [[[[5, 6]]]]).all()


def test_the_test_crop_is_central_and_labels_may_be_a_number_or_none():
    assert np.array_equal(take(pair_net(SEG, "", "crop_size: 2", phase=pb.TEST))[1][0], GRID[:, 1:3, 2:4])
    Path("list.txt").write_text("0.png 300\n")
    assert (take(pair_net(SEG, "label_type: IMAGE"))[1] == 300).all()
    Path("list.txt").write_text("0.png\n")
    assert (take(pair_net(SEG, "label_type: NONE"))[1] == 255).all()


@pytest.mark.parametrize("kind", [DENSE, EDGES, SEG])
def test_shuffled_batches_follow_from_their_index(kind):
    write_pairs([GRID + np.uint8(k) for k in range(7)], [GRID] * 7)
    order = take(pair_net(kind, "shuffle: true", batch=7), 3)[0][:, 0, 0, 0].reshape(3, 7)
    assert (np.sort(order) == np.arange(7)).all()
    assert len({*map(tuple, order)}) == 3
    whole, net = (pair_net(kind, "shuffle: true rand_skip: 7", batch=3) for _ in range(2))
    net.seek(4)
    assert np.array_equal(take(net)[0], take(whole, 5)[0][12:])


def saved_with(palette, name="map0.png"):
    image = Image.fromarray(GRID[0])
    image.putpalette(np.asarray(palette, np.uint8).tobytes())
    image.save(name, optimize=False)
    Path("list.txt").write_text(f"0.png {name}\n")


@pytest.mark.parametrize("name", ["map.png", "map.gif", "map.bmp", "map.tif"])
def test_a_coloured_palette_gives_its_indices(name):
    saved_with(noise(256, 3), name)
    assert np.array_equal(take(pair_net(SEG))[1][0], GRID)


def test_a_palette_of_greys_gives_the_greys_unless_it_is_blank():
    saved_with(np.arange(255, -1, -1).repeat(3))
    assert np.array_equal(take(pair_net(DENSE))[1][0], 255 - GRID)
    saved_with(np.zeros(768))
    assert np.array_equal(take(pair_net(DENSE))[1][0], GRID)


def test_sixteen_bits_are_not_cut_to_their_high_byte():
    Image.fromarray(GRID[0].astype(np.uint16)).save("map0.png")
    assert np.array_equal(take(pair_net(DENSE))[1][0], GRID)
    Image.fromarray(GRID[0].astype(np.uint16) * 10).save("map0.png")
    with pytest.raises(InputError, match=r'"map0.png", line 1 of list.txt: it holds the label 290'):
        pair_net(DENSE)


def test_lists_as_people_save_them():
    write_image("a picture.png", GRID)
    Path("list.txt").write_bytes(b"\xef\xbb\xbf0.png   map0.png \r\n\r\na picture.png\tmap0.png")
    assert (take(pair_net(DENSE, batch=2))[0] == GRID).all()


def test_a_loss_names_the_map_that_holds_a_bad_label():
    pair_net(DENSE)
    loss = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "x" bottom: "label" }'
    net = build(Path("net.prototxt").read_text() + loss)
    with pytest.raises(InputError, match=r'label 29 \("map0.png", line 1 of list.txt\)'):
        net.forward()


@pytest.mark.parametrize(
    ("kind", "settings", "transform", "message"),
    [
        (DENSE, "", "mirror: true", "from dense_image_data_param"),
        (DENSE, "crop_height: 2", "", "both crop_height and crop_width"),
        (DENSE, "", "scale_factors: 2", "DenseImageData has no scale_factors"),
        (EDGES, "new_width: 2", "", "both new_height and new_width"),
        (EDGES, "label_type: PIXEL", "", "has no label_type"),
        (SEG, "", "img_rand_resize_lower: 2", "has no img_rand_resize_lower"),
        (SEG, "", "crop_h: 2", "SSD's crop_h"),
        (SEG, "", 'mean_file: "m"', "takes no mean_file"),
        (SEG, "", "scale_factors: 0", "above 0"),
        (SEG, "", "scale_factors: 1e30", "limit"),
        (SEG, "", "crop_size: 2 crop_height: 2 crop_width: 2", "not both"),
    ],
)
def test_bad_settings(kind, settings, transform, message):
    with pytest.raises(ModelError, match=message):
        pair_net(kind, settings, transform)


@pytest.mark.parametrize(
    ("kind", "settings", "lines", "message"),
    [
        (DENSE, "", "0.png", "line 1: expected an image and its label"),
        (DENSE, "", "0.png lost.png", '"lost.png", line 1 of list.txt: cannot read'),
        (DENSE, "", "0.png small.png", r"its size is \(2, 6\), but that of its image is \(5, 6\)"),
        (DENSE, "crop_height: 6 crop_width: 6", "0.png map0.png", "the crop's is"),
        (EDGES, "", "0.png map0.png\nsmall.png small.png", "line 2 .* in the same batch"),
        (SEG, "label_type: IMAGE", "0.png map0.png", "set label_type: PIXEL"),
    ],
)
def test_bad_files(kind, settings, lines, message):
    write_image("small.png", GRID[:, :2])
    Path("list.txt").write_text(lines)
    with pytest.raises(InputError, match=message):
        pair_net(kind, settings, batch=2).forward()

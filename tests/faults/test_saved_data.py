"""Annotations, label maps and lists: as people save them, and past their limits."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from cli.cli_support import fails, succeeds
from google.protobuf import text_format
from PIL import Image

import caffe
from isobrew.cli.annotations import read_annotations
from isobrew.errors import Error, InputError
from isobrew.frontends.caffe.data.lists import read_lines
from isobrew.frontends.caffe.formats.label_map import read_label_map
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.pictures.label_maps import decode_classes

BOX = "<bndbox><xmin>1.0</xmin><ymin>2</ymin><xmax>3e0</xmax><ymax>4</ymax></bndbox>"
CLASSES = np.arange(6, dtype=np.uint8).reshape(2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="file", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


@pytest.mark.parametrize(
    ("kind", "text", "name"),
    [
        ("xml", f"<annotation><object><name>18</name><difficult>1.0</difficult>{BOX}</object></annotation>", "18"),
        ("json", '{"annotation": [{"category_id": 18.0, "bbox": ["1", 2.0, 2, 2], "iscrowd": true}]}', "18"),
    ],
)
def test_whole_numbers_with_a_point(kind, text, name):
    assert read_annotations(saved(text), kind).objects == [(name, [1, 2, 3, 4], True)]


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("xml", "<annotation>" + "<a>" * 32, "limit of 32 levels"),
        ("json", "[" * 33 + "]" * 33, "limit of 32 levels"),
        ("json", "[" * 10**6, "limit of 32 levels"),
        ("xml", '<!DOCTYPE a [<!ENTITY e SYSTEM "file">]><annotation>&e;</annotation>', 'the XML entity "e"'),
        ("xml", '<!DOCTYPE a [<!ENTITY % e "x">]><annotation/>', 'the XML entity "e"'),
        ("xml", f"<annotation><objects><object>{BOX}</object></objects></annotation>", "directly inside"),
        ("txt", "\n" * (2**24 + 1), "size in bytes is 16,777,217"),
        ("txt", "0 0.2 0.3 0.5 0.6", "fractions, as in Darknet's"),
        ("txt", "0 1 2 nan 4", "nan does not"),
        ("txt", "x" * 10**6, 'not "x{200}"'),
    ],
    ids=range(10),
)
def test_annotations_that_are_refused(kind, text, cause):
    with pytest.raises(Error, match=cause):
        read_annotations(saved(text), kind)


def test_the_deepest_nesting_is_read():
    xml = "<annotation>" + "<a>" * 31 + "&amp;&#65;" + "</a>" * 31 + "</annotation>"
    assert read_annotations(saved(xml), "xml").objects == []
    assert read_annotations(saved('{"annotation": [], "a": ' + "[" * 31 + "]" * 31 + "}"), "json").objects == []


def test_a_name_is_found_however_its_accents_and_spaces_are_written():
    Image.new("RGB", (5, 5)).save("a.Png")
    saved(f"<annotation><object><name>brauner\xa0Ba\u0308r</name>{BOX}</object></annotation>", "a.Xml")
    label_map = saved('item { name: "brauner Bär" label: 1 }', "map")
    tool = "convert_annoset", "--anno_type=detection", f"--label_map_file={label_map}", ".", saved("a.png a.xml")
    assert "Warning" not in succeeds(*tool, "db").stderr
    saved(f"<annotation><object><name>brauner Bär</name>{BOX}</object></annotation>", "a.Xml", "cp1252")
    assert "save the file as UTF-8" in fails(*tool, "other")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_label_map(encoding):
    items = read_label_map(saved('# Bär\r\n\r\nitem {\r\n name: "a" label: 1 }\r\n', encoding=encoding))
    assert [(item.name, item.label) for item in items] == [("a", 1)]


@pytest.mark.parametrize(
    ("text", "delimiter"),
    [("cat\t1\r\n'x' \t 2", " "), ("cat,1.0,,\n,,\n'x',2,,", ","), ('"cat";"1"\n"\'x\'";2', ";")],
)
def test_names_from_a_spreadsheet(text, delimiter):
    succeeds("create_label_map", f"--delimiter={delimiter}", saved(text), "map")
    items = text_format.Parse(Path("map").read_text(), pb.LabelMap()).item
    assert [(item.name, item.label) for item in items] == [("cat", 1), ("'x'", 2)]


@pytest.mark.parametrize(("text", "cause"), [("cat;1\ndog;2", "seems to be a name and a label"), (",1", "expected")])
def test_names_that_would_be_misread(text, cause):
    assert cause in fails("create_label_map", "--delimiter=,", saved(text), "map")


def test_a_line_has_a_limit():
    assert read_lines(saved("x" * 2**16 + "\ny")) == [(1, "x" * 2**16), (2, "y")]
    with pytest.raises(InputError, match="line 2: it is over isobrew's limit of 65,536"):
        read_lines(saved("\n" + "x" * (2**16 + 1)))


@pytest.mark.parametrize(
    ("start", "kind", "field", "line", "labels"),
    [
        ("", "DenseImageData", "dense_image_data_param", "a 1.png\ta 1.png", [0, 1, 2, 3, 4, 5]),
        ("# fork: ocr\n", "ImageData", "image_data_param", "a 1.png 3\t+4  -5", [3, 4, -5]),
    ],
)
def test_a_list_finds_a_suffix_in_another_case(start, kind, field, line, labels):
    Image.fromarray(CLASSES).save("a 1.PNG")
    settings = f'{field} {{ source: "{saved(line)}" batch_size: 1 }}'
    net = caffe.Net(saved(f'{start}layer {{ type: "{kind}" top: ["x", "label"] {settings} }}', "net"), caffe.TEST)
    tops = net.forward()
    assert (tops["x"] == CLASSES).all() and tops["label"].ravel().tolist() == labels


def chunk(name, body, damage=0):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body) ^ damage)


@pytest.mark.parametrize(
    ("extra", "turns"),
    [
        (chunk(b"tEXt", b"a\0b", damage=1), 0),
        (chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(2**21))), 0),
        (chunk(b"eXIf", b"MM\0*" + struct.pack(">IHHHIHH", 8, 1, 0x112, 3, 1, 8, 0)), 1),
    ],
    ids=["damaged text", "long text", "turned"],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_map_of_classes_is_read_as_its_picture_is(extra, turns, dtype):
    image = Image.fromarray(CLASSES.astype(dtype))
    if dtype is np.uint8:
        image.putpalette(bytes(range(100, 118)))
    image.save("map.png")
    content = Path("map.png").read_bytes()
    np.testing.assert_array_equal(decode_classes(content[:33] + extra + content[33:])[..., 0], np.rot90(CLASSES, turns))


def test_a_deep_pgm_gives_its_numbers_whatever_its_maxval():
    assert decode_classes(b"P5 2 1 1000 \0\5\0\3").ravel().tolist() == [5, 3]


def test_a_picture_is_refused_by_its_header():
    header = chunk(b"IHDR", struct.pack(">IIBB3x", 2**15, 2**15 + 1, 8, 3))
    with pytest.raises(InputError, match="32768x32769 pixels, over the limit"):
        decode_classes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"PLTE", b"abc") + chunk(b"IEND", b""))

"""convert_annoset, create_label_map and get_image_size."""

import json
from pathlib import Path

import lmdb
import numpy as np
import pytest
from annotated_records import annotated_layer
from cli_support import fails, succeeds
from google.protobuf import text_format
from PIL import Image

import caffe
from isobrew.frontends.caffe.formats.schema import pb

DETECTION = "convert_annoset", "--anno_type=detection", "--label_map_file=map"
PLACES = ".", "list", "db"
OBJECTS = [("dog", 2, 1, 10.5, 8, 0), ("cat", 0, 0, 20, 10, 1), ("dog", 5, 5, 15, 10, 0)]
ROWS = [(2, 0, 0.1, 0.1, 0.525, 0.8, 0), (2, 1, 0.25, 0.5, 0.75, 1, 0), (1, 0, 0, 0, 1, 1, 1)]
OBJECT = """<object><bndbox><xmin>{1}</xmin><ymin> {2} </ymin><xmax>{3}</xmax><ymax>{4}</ymax></bndbox>
  <name>\n {0} </name><difficult>{5}</difficult>
  <part><name>tail</name><bndbox><xmin>1</xmin></bndbox></part></object>"""
XML = "<annotation>{}" + "".join(OBJECT.format(*each) for each in OBJECTS) + "</annotation>"
SIZE = "<size><width>{}</width><height>{}</height></size>"
ENTRIES = [{"category_id": n, "bbox": [x, y, right - x, low - y], "iscrowd": d} for n, x, y, right, low, d in OBJECTS]


def save(name, text, encoding="utf-8-sig"):
    """As an editor on Windows might."""
    Path(name).write_text(f"\n{text}\n\n", encoding, newline="\r\n")


@pytest.fixture(autouse=True)
def picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.random.default_rng(0).integers(0, 256, (10, 20, 3), np.uint8)
    Image.fromarray(pixels).save("a b.png")
    save("map", 'item { name: "cat" label: 1 }\nitem { name: "dog" label: 2 }')
    save("list", "a b.png a b.xml")
    save("a b.xml", XML.format(""))
    return pixels[:, :, ::-1].transpose(2, 0, 1)


def stored():
    with lmdb.open("db", readonly=True) as database, database.begin() as transaction:
        return {key.decode(): pb.AnnotatedDatum.FromString(value) for key, value in transaction.cursor()}


def rows(record):
    return np.array(
        [
            (group.group_label, each.instance_id, *(value for _, value in each.bbox.ListFields()))
            for group in record.annotation_group
            for each in group.annotation
        ]
    )


def test_from_files_to_a_net(picture):
    flags = "--check_label=True", "--shuffle=False", "--min_dim=0", "--encode_type=", "--backend=lmdb"
    succeeds(*DETECTION, *flags, *PLACES)
    ((key, record),) = stored().items()
    assert (key, record.datum.label, record.HasField("type")) == ("00000000_a b.png", -1, True)
    Path("net").write_text(annotated_layer())
    tops = caffe.Net("net", caffe.TEST).forward()
    np.testing.assert_array_equal(tops["x"][0], picture)
    np.testing.assert_allclose(tops["label"][0, 0, :, 1:], ROWS)


@pytest.mark.parametrize(
    ("kind", "text", "encoding"),
    [
        ("xml", '<?xml version="1.0" encoding="gb2312"?>' + XML.format("<path>D:\\图片</path>"), "gb2312"),
        ("XML", "<!DOCTYPE annotation>" + XML.format(SIZE.format(0, 0)), "utf-16"),
        ("xml", XML.format(SIZE.format(20.0, 10)), "utf-8-sig"),
        ("json", json.dumps({"image": {"width": 20, "height": 10}, "annotation": ENTRIES}, indent=1), "utf-8-sig"),
        ("txt", "2 2 1 10.5 8\n\n1\t0 0 20 10 \n2 5 5 15 10", "utf-8-sig"),
    ],
    ids=range(5),
)
def test_every_type_of_file_gives_the_same_objects(kind, text, encoding):
    save("list", f"a b.PNG\tobjects.{kind.lower()}")
    save(f"objects.{kind}", text, encoding)
    assert "Warning" not in succeeds(*DETECTION, f"--label_type={kind}", *PLACES).stderr
    np.testing.assert_allclose(rows(*stored().values()), np.multiply(ROWS, [1] * 6 + [kind != "txt"]))


def test_what_is_odd_is_warned_of():
    save("list", "a b.png a b.xml\nabsent.png a b.xml\na b.png absent.xml")
    save("a b.xml", XML.format(SIZE.format(10, 10)))
    warnings = succeeds(*DETECTION, *PLACES).stderr
    for words in "size 10x10, but its picture has 20x10", "object 2 reaches past", "left out", "1 picture(s) have no":
        assert words in warnings
    first, second = (records := stored()).values()
    assert list(records)[1] == "00000002_a b.png" and rows(first)[2, 4] == 2 and not second.annotation_group


def test_a_picture_that_its_exif_data_turns_is_warned_of():
    (exif := Image.Exif())[0x0112] = 3
    Image.open("a b.png").save("turned.jpeg", exif=exif)
    save("list", "turned.jpeg a b.xml")
    assert "turned by its EXIF data" in succeeds(*DETECTION, "--encode_type=jpg", *PLACES).stderr
    assert stored()["00000000_turned.jpeg"].datum.data == Path("turned.jpeg").read_bytes()


@pytest.mark.parametrize(
    ("flags", "shape", "is_copied"),
    [
        ("--encoded", (3, 10, 20), True),
        ("--encode_type=PNG --min_dim=10 --max_dim=20", (3, 10, 20), True),
        ("--encode_type=bmp", (3, 10, 20), False),
        ("--encoded --gray", (1, 10, 20), False),
        ("--encoded --min_dim=15", (3, 15, 30), False),
        ("--min_dim=15 --max_dim=24", (3, 12, 24), False),
        ("--max_dim=8", (3, 4, 8), False),
        ("--resize_height=3 --resize_width=4", (3, 3, 4), False),
    ],
)
def test_how_the_picture_is_stored(flags, shape, is_copied):
    succeeds(*DETECTION, *flags.split(), *PLACES)
    (record,) = stored().values()
    assert (record.datum.channels, record.datum.height, record.datum.width) == shape
    assert (record.datum.data == Path("a b.png").read_bytes()) == is_copied
    np.testing.assert_allclose(rows(record), ROWS)
    Path("net").write_text(annotated_layer())
    assert caffe.Net("net", caffe.TEST).forward()["x"].shape == (1, *shape)


def test_classification_is_the_default():
    assert "add --anno_type=detection" in fails("convert_annoset", *PLACES)
    save("list", "a b.png 7")
    succeeds("convert_annoset", *PLACES)
    assert [(record.datum.label, record.HasField("type")) for record in stored().values()] == [(7, False)]


@pytest.mark.parametrize(
    ("name", "text", "flag", "complaint"),
    [
        ("a b.xml", '<!DOCTYPE a [<!ENTITY e "dog">]><annotation>&e;</annotation>', "", 'the XML entity "e"'),
        ("a b.xml", "<annotation>", "", "it is not XML: no element found"),
        ("a b.xml", "<images/>", "", "not <annotation>"),
        ("a b.xml", XML.replace("dog", "Dog"), "", '"Dog" is not in the label map; did you mean "dog"?'),
        ("a b.xml", XML.replace("10.5", "10,5"), "", 'the xmax of object 1 must be a number, not "10,5"'),
        ("a b.xml", "<annotation><object/></annotation>", "", "the xmin of object 1 is missing"),
        ("a b.xml", XML, "--label_type=json", "it is not JSON"),
        ("a b.xml", '{"annotations": []}', "--label_type=json", 'needs a list "annotation"'),
        ("a b.xml", '{"annotation": [{"bbox": [1]}]}', "--label_type=json", 'object 1 needs a "category_id"'),
        ("a b.xml", "1 2 3", "--label_type=txt", "line 2 must be a label"),
        ("a b.xml", "1.5 2 3 4 5", "--label_type=txt", "whole number"),
        ("map", 'item { name: "a" } item { name: "a" }', "--check_label", 'the name "a" is given twice'),
        ("map", "item { id: 1 }", "", 'map:2: unknown field "id"'),
        ("list", "a.png", "", "list, line 2: expected a picture and"),
        ("list", "a.png a.xml", "--label_map_file=", "Give --label_map_file"),
        ("list", "a.png a.xml", "--min_dim=2 --resize_width=2 --resize_height=2", "not both pairs"),
    ],
    ids=range(16),
)
def test_bad_input_leaves_no_database(name, text, flag, complaint):
    save(name, text)
    assert complaint in fails(*DETECTION, *flag.split(), *PLACES) and not Path("db").exists()


@pytest.mark.parametrize(
    ("text", "flags", "items"),
    [
        ("cat\n\nbär ", ["--include_background=true"],
         [("none_of_the_above", 0, "background"), ("cat", 1, "cat"), ("bär", 2, "bär")]),
        ("cat  7", [], [("cat", 7, "cat")]),
        ("10,3;traffic light", ["--delimiter=,;"], [("10", 3, "traffic light")]),
    ],
)  # fmt: skip
def test_create_label_map(text, flags, items):
    save("names", text)
    succeeds("create_label_map", *flags, "names", "map")
    label_map = text_format.Parse(Path("map").read_text("utf-8"), pb.LabelMap())
    assert [(item.name, item.label, item.display_name) for item in label_map.item] == items


@pytest.mark.parametrize("text", ["cat\ndog 2", "cat 1\ntraffic light", "a 1 b\na 1 b c"])
def test_a_line_of_names_that_does_not_fit_is_named(text):
    save("names", text)
    assert "names, line 3: expected" in fails("create_label_map", "names", "map")


def test_get_image_size():
    succeeds("get_image_size", ".", "list", "sizes")
    assert Path("sizes").read_bytes() == b"a b 10 20\n"
    save("ids", "a b 42")
    succeeds("get_image_size", "--name_id_file=ids", ".", "list", "sizes")
    assert Path("sizes").read_bytes() == b"42 10 20\n"
    save("list", "absent.png absent.xml")
    assert 'ids has no line for "absent"' in fails("get_image_size", "--name_id_file=ids", ".", "list", "sizes")
    assert "line 2 of list: cannot read the image" in fails("get_image_size", ".", "list", "sizes")


def test_link_tools_puts_them_where_ssds_scripts_look():
    succeeds("link_tools")
    for name in "convert_annoset", "create_label_map", "get_image_size":
        assert f" -m isobrew {name} " in Path("build/tools", name).read_text("utf-8")

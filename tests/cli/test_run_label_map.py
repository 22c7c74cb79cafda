"""`isobrew run --labels` with the label map that a detector was trained with."""

import numpy as np
import pytest
from cli_support import fails, layer, succeeds, write_net

MAP = """# listed in any order
item { name: "3" label: 3 display_name: "café" }

item {
  name: "cat"
  label: 1
}
item { name: "kitten" label: 1 }
"""


@pytest.fixture
def arguments(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[0, 3, 1, 2]], np.float32))
    return "run", write_net(tmp_path, layer("Power", "data", "y"), shape=(1, 4)), tmp_path / "x.npy", "--labels"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_each_class_has_the_name_of_its_label(encoding, newline, arguments, tmp_path):
    (path := tmp_path / "Map.PROTOTXT").write_text(MAP, encoding, newline=newline)
    printed = succeeds(*arguments, path).stdout.splitlines()[2:]
    assert [line.split()[1:] for line in printed] == [["1", "cat"], ["3", "café"], ["2"], ["0"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('item { name: "far" label: 2000000000 }', 'of 2000000001 classes, counted from 0, but "y" has 4'),
        ("# nothing", "of 0 classes"),
        ('\nitem { nam: "a" }', "map.prototxt:2"),
    ],
)
def test_a_map_that_does_not_fit(text, message, arguments, tmp_path):
    (path := tmp_path / "map.prototxt").write_text(text)
    assert message in fails(*arguments, path)

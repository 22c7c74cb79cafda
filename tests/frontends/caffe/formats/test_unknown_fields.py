import pytest

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats.text import parse_as_written
from isobrew.frontends.caffe.formats.unknown_fields import remove_unknown_fields

NET = 'name: "n"\nlayer { name: "a" }\nlayer { name: "b" relu_param { %s negative_slope: 2 }\n type: "ReLU" }\n'


@pytest.mark.parametrize(
    "field",
    [
        "x: 1",
        "x: -1.5e+3,",
        "x: - inf;",
        "x : SOME_NAME",
        "x: \"a } # b\" 'c'",
        "x: [1, 2]",
        "x: []",
        "x { y: 1 z { name: '}' } }",
        "x: < y: 1 >",
        "x [{ y: 1 }, { y: 2 }]",
        "x # why {\n {\n y: 1\n }",
    ],
)
def test_a_field_of_any_form_goes_and_the_rest_keeps_its_lines(field):
    text, (found,) = remove_unknown_fields(NET % field)
    assert parse_as_written(text, "n") == parse_as_written(NET % "", "n")
    assert text.count("\n") == (NET % field).count("\n")
    assert (found.line, found.layer, found.description) == (3, 1, '"x" in ReLUParameter')


def test_fields_are_placed_in_listed_and_old_layers():
    text, found = remove_unknown_fields("a: 1 layers: [{ b: 2 }, {\n type: RELU c { d: 'e' f: 3 } }]\n g: 4")
    assert [(field.line, field.layer, field.values) for field in found] == [
        (1, None, {"a": "1"}),
        (1, 0, {"b": "2"}),
        (2, 1, {"d": "e", "f": "3"}),
        (3, None, {"g": "4"}),
    ]
    assert len(parse_as_written(text, "n").layers) == 2


@pytest.mark.parametrize("field", ["x:", "x", "x { y: 1 { {", "x: }"])
def test_a_malformed_field_takes_nothing_else_with_it(field):
    with pytest.raises(ModelError):
        parse_as_written(remove_unknown_fields(NET % field)[0], "n")

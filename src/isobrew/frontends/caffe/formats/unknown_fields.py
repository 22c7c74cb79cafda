"""Takes the fields that the schema lacks out of a net's prototxt, for a reader that passes over them."""

from typing import NamedTuple

from .scanning import replaced, scan
from .schema import pb
from .unknown_names import describe_field


class UnknownField(NamedTuple):
    line: int
    layer: int | None  # which of the file's layers it stands in
    name: str
    description: str  # such as '"strid" in PoolingParameter; did you mean "stride"?'
    values: dict[str, str]  # its own value under its name or, if it is a message, the values inside it


def remove_unknown_fields(text: str) -> tuple[str, list[UnknownField]]:
    """Every line keeps its number. What is not well formed stays, for the parser to report."""
    unknown = [field for field in scan(text, pb.NetParameter.DESCRIPTOR) if not field.known and field.stop]
    found = [
        UnknownField(f.line, f.layer.number if f.layer else None, f.name, describe_field(f), _values(f.words))
        for f in unknown
    ]
    return replaced(text, [(field, "") for field in unknown]), found


def _values(words: list[str]) -> dict[str, str]:
    triples = zip(words, words[1:], words[2:], strict=False)
    return {name: value.strip("\"'") for name, colon, value in triples if colon == ":" and value not in "{<["}

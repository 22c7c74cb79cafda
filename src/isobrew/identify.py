"""Saying what a file is, for when it is not what was asked for."""

import re
from enum import Enum

from .errors import ModelError

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
HEAD_SIZE = 1 << 16


class Kind(Enum):
    EMPTY = "an empty file"
    LFS_POINTER = "a Git LFS pointer (`git lfs pull` fetches the real file)"
    WEB_PAGE = "a saved web page (download the raw file instead)"
    ARCHIVE = "a compressed archive (unpack it first)"
    UTF16 = "UTF-16 text (save it as UTF-8)"
    NPY = "a NumPy array (npy; caffe.io.array_to_blobproto makes a binaryproto of one)"
    PICTURE = "a picture"
    HDF5 = "an HDF5 file"
    HDF5_WEIGHTS = "an HDF5 weights file (caffemodel.h5)"
    NET = "a net definition (prototxt)"
    SOLVER = "a solver definition (prototxt)"
    TEXT = "a text file"
    WEIGHTS = "a binary weights file (caffemodel)"
    STATE = "a solver state (solverstate)"
    BLOB = "a single array (binaryproto)"
    ONNX = "an ONNX model"
    BINARY = "a binary file"

    @property
    def is_prototxt(self) -> bool:
        return self in (Kind.NET, Kind.SOLVER, Kind.TEXT)


_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
_CONTROL_CHARACTER = rb"[\x00-\x08\x0e-\x19]"
_ONNX_WIRE_TYPES = {1: 0, 2: 2, 3: 2, 4: 2, 5: 0, 6: 2, 7: 2, 8: 2}  # of ModelProto's first fields

# The first match wins. Binary messages are known by the tags of their first fields.
_BINARY_STARTS = [
    (Kind.HDF5, re.escape(HDF5_SIGNATURE)),
    (Kind.ARCHIVE, rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|(?s:.){257}ustar"),
    (Kind.NPY, rb"\x93NUMPY"),
    (Kind.PICTURE, rb"\x89PNG|\xff\xd8\xff"),
    (Kind.UTF16, rb"\xff\xfe|\xfe\xff"),
    (Kind.STATE, rb"\x08" + _VARINT + rb"[\x12\x1a\x20]"),
    (Kind.BLOB, rb"\x08" + _VARINT + rb"\x10|\x2a"),
    (Kind.WEIGHTS, rb"[\x0a\x12\x1a]|\xa2\x06"),
]
_TEXT_MARKS = [
    (Kind.EMPTY, rb"\A\s*\Z"),
    (Kind.LFS_POINTER, rb"\Aversion https://git-lfs"),
    (Kind.WEB_PAGE, rb"(?i)\A\s*<(?:!doctype|!--|html|head|\?xml)"),
    (Kind.SOLVER, rb"(?m)^[ \t]*(?:net|train_net|test_net|base_lr|lr_policy|max_iter)[ \t]*:"),
    (Kind.NET, rb"(?m)^[^#\n]*\blayers?[\s:]*[{<]"),
]


def _starts_as_onnx(head: bytes) -> bool:
    """ONNX starts as a solverstate does. Only ONNX goes on to a message in field 7 or 8: its graph or its opsets."""
    position = 0
    while field := re.compile(rb"(?s)(.)(" + _VARINT + rb")").match(head, position):
        number, wire_type = divmod(field[1][0], 8)
        if wire_type != _ONNX_WIRE_TYPES.get(number) or (position == 0) != (number == 1):
            return False
        if number >= 7:
            return True
        length = sum((byte & 0x7F) << 7 * k for k, byte in enumerate(field[2])) if wire_type else 0
        position = min(field.end() + length, len(head))
    return False


def identify(content: bytes) -> Kind:
    """A guess from how a file starts. Good enough to word an error, not to refuse a file."""
    head = content[:HEAD_SIZE].removeprefix(b"\xef\xbb\xbf")
    if re.search(_CONTROL_CHARACTER, head):
        if _starts_as_onnx(head):
            return Kind.ONNX
        return next((kind for kind, start in _BINARY_STARTS if re.match(start, head)), Kind.BINARY)
    return next((kind for kind, mark in _TEXT_MARKS if re.search(mark, head)), Kind.TEXT)


def wrong_kind(name: str, found: Kind, expected: Kind) -> ModelError:
    swapped = {found, expected} == {Kind.NET, Kind.WEIGHTS}
    hint = "; are the two arguments swapped?" if swapped else ""
    return ModelError(f"{name}: expected {expected.value}, but this is {found.value}{hint}")


def unreadable(name: str, found: Kind, expected: Kind) -> ModelError:
    """The error for a file that did not decode as the binary message expected."""
    if found in (expected, Kind.BINARY):
        return ModelError(f"{name}: the file is truncated or corrupt, or is not {expected.value}")
    return wrong_kind(name, found, expected)

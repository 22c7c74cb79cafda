"""Text files of labels, annotations and logs, as editors and shells save them."""

import codecs
import re

from isobrew.errors import InputError
from isobrew.files import StrPath, read_bytes
from isobrew.limits import MAX_FILE_BYTES


def read_text_lines(path: StrPath, errors: str = "strict", limit: int = MAX_FILE_BYTES) -> list[str]:
    """UTF-8, or UTF-16 with its byte order mark, which is what PowerShell's `>` writes."""
    content = read_bytes(path, limit)
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text = content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = len(_split(content[: error.start].decode(encoding)))
        raise InputError(f"{path}, line {line}: this is not {encoding.upper()} text: save the file as UTF-8") from None
    if "\0" in text and errors == "strict":
        raise InputError(f"{path}: this is not UTF-8 text, since it holds null characters")
    return _split(text.removeprefix("\ufeff"))


def _split(text: str) -> list[str]:
    """Unlike str.splitlines, only where an editor starts a line."""
    return re.split(r"(?<!\r)\r*+\n|\r", text)

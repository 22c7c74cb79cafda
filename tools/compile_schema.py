"""Compile caffe.proto and the forks' additions to the descriptor file that the package loads.

Usage: python tools/compile_schema.py [OUTPUT]
"""

import re
import sys
import tempfile
import zlib
from pathlib import Path

from grpc_tools import protoc

FORMATS = Path(__file__).resolve().parents[1] / "src" / "isobrew" / "frontends" / "caffe" / "formats"
EXTENSION = re.compile(r"^extend (\w+) \{\n(.*?)^\}\n", re.DOTALL | re.MULTILINE)
FIELD = re.compile(r"^  ((?:optional|repeated) [\w.]+ (\w+)) = (\d+)([^;]*;)", re.MULTILINE)
REGISTRATION = re.compile(r'^@register\(\s*((?:"\w+",?\s*)+)', re.MULTILINE)
BEYOND_FORKS = 2**24  # no fork's V1LayerParameter has so high a number, so its binary files are never misread


def body(text: str, message: str) -> slice:
    start = text.index(f"\nmessage {message} {{")
    return slice(start, text.index("\n}\n", start) + 1)


def extended(text: str, message: str, fields: str) -> str:
    end = body(text, message).stop
    return text[:end] + fields + text[end:]


def joined_source() -> str:
    """Protobuf's own extensions are written in brackets in a prototxt, so their fields move into the message."""
    text = "\n".join(path.read_text("utf-8") for path in [FORMATS / "caffe.proto", *sorted(FORMATS.glob("forks/*"))])
    extensions, text = EXTENSION.findall(text), EXTENSION.sub("", text)
    for message, fields in extensions:
        text = extended(text, message, fields)
    return with_old_types(with_old_fields(text))


def with_old_fields(text: str) -> str:
    """Forks of 2014 added their blocks to the old `layers`, so that takes every field of `layer`."""
    present = {name for _, name, *_ in FIELD.findall(text[body(text, "V1LayerParameter")])}
    fields = FIELD.findall(text[body(text, "LayerParameter")])
    added = (f"  {start} = {BEYOND_FORKS + int(n)}{end}\n" for start, name, n, end in fields if name not in present)
    return extended(text, "V1LayerParameter", "".join(added))


def with_old_types(text: str) -> str:
    """Each type under `@register` gets a value in capitals in the old enum, and its own name in V1ForkType.

    The sources are read and not imported, since they need the schema.
    """
    sources = "\n".join(path.read_text("utf-8") for path in (FORMATS.parent / "layers").rglob("*.py"))
    names = sorted(set(re.findall(r"\w+", " ".join(REGISTRATION.findall(sources)))))
    taken = {word.replace("_", "") for word in re.findall(r"(\w+) = ", text[body(text, "V1LayerParameter")])}
    old, current = "", ""
    for name in names:
        if name.upper() not in taken:
            taken.add(name.upper())
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name.replace("ReLU", "RELU"))
            number = BEYOND_FORKS + zlib.crc32(name.encode()) // 4  # which another type's arrival does not change
            old, current = f"{old}    {words.upper()} = {number};\n", f"{current}    {name} = {number};\n"
    end = text.index("  }\n", body(text, "V1LayerParameter").start)
    return f"{text[:end]}{old}{text[end:]}\nmessage V1ForkType {{\n  enum Name {{\n{current}  }}\n}}\n"


if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else FORMATS / "schema.binpb"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "caffe.proto").write_text(joined_source(), "utf-8")
        sys.exit(protoc.main(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={output}", "caffe.proto"]))

"""Compile caffe.proto and the forks' additions to the descriptor file that the package loads.

Usage: python tools/compile_schema.py [OUTPUT]
"""

import re
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

FORMATS = Path(__file__).resolve().parents[1] / "src" / "isobrew" / "frontends" / "caffe" / "formats"
EXTENSION = re.compile(r"^extend (\w+) \{\n(.*?)^\}\n", re.DOTALL | re.MULTILINE)


def joined_source() -> str:
    """Protobuf's own extensions are written in brackets in a prototxt, so their fields move into the message."""
    text = "\n".join(path.read_text("utf-8") for path in [FORMATS / "caffe.proto", *sorted(FORMATS.glob("forks/*"))])
    extensions, text = EXTENSION.findall(text), EXTENSION.sub("", text)
    for message, fields in extensions:
        end = text.index("\n}\n", text.index(f"\nmessage {message} {{")) + 1
        text = text[:end] + fields + text[end:]
    return text


if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else FORMATS / "schema.binpb"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "caffe.proto").write_text(joined_source(), "utf-8")
        sys.exit(protoc.main(["protoc", f"--proto_path={folder}", f"--descriptor_set_out={output}", "caffe.proto"]))

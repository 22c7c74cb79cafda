"""Compile caffe.proto to the descriptor file that the package loads.

Usage: python tools/compile_schema.py [OUTPUT]
"""

import sys
from pathlib import Path

from grpc_tools import protoc

FORMATS = Path(__file__).resolve().parents[1] / "src" / "isobrew" / "frontends" / "caffe" / "formats"

if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else FORMATS / "schema.binpb"
    options = [f"--proto_path={FORMATS}", f"--descriptor_set_out={output}"]
    sys.exit(protoc.main(["protoc", *options, "caffe.proto"]))

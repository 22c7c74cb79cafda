"""Caffe's tools as programs of their own, and what they share."""

import sys
from collections.abc import Callable

import click

from isobrew.files import atomic_write
from isobrew.frontends.caffe.formats.plugin_blocks import written_out
from isobrew.frontends.caffe.formats.schema import Message

from . import main

BACKEND = click.Choice(["LMDB", "LEVELDB"], case_sensitive=False)
backend = click.option("--backend", type=BACKEND, default="LMDB", help="The kind of database. Default: lmdb.")


def write_prototxt(path: str, message: Message, fork: str = "") -> None:
    from google.protobuf import text_format

    with atomic_write(path) as file:
        file.write(f"# fork: {fork}\n".encode() if fork else b"")
        file.write(written_out(text_format.MessageToString(message, as_utf8=True)).encode())


def _program(command: str) -> Callable[[], None]:
    return lambda: main([command, *sys.argv[1:]], prog_name="isobrew")


convert_imageset = _program("convert_imageset")
convert_annoset = _program("convert_annoset")
create_label_map = _program("create_label_map")
get_image_size = _program("get_image_size")
compute_image_mean = _program("compute_image_mean")
extract_features = _program("extract_features")
upgrade_net_proto_text = _program("upgrade_net_proto_text")
upgrade_net_proto_binary = _program("upgrade_net_proto_binary")
upgrade_solver_proto_text = _program("upgrade_solver_proto_text")
convert_mnist_data = _program("convert_mnist_data")
convert_mnist_siamese_data = _program("convert_mnist_siamese_data")
convert_cifar_data = _program("convert_cifar_data")
classification = _program("classification")
parse_log = _program("parse_log")
parse_log_sh = _program("parse_log.sh")
extract_seconds = _program("extract_seconds")
plot_training_log = _program("plot_training_log")
summarize = _program("summarize")

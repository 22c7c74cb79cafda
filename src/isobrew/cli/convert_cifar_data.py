"""`convert_cifar_data`: Caffe's example program for making databases of CIFAR-10."""

import os
from collections.abc import Sequence

import click
import numpy as np

from isobrew.errors import InputError
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.writing import Put, new_database
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.ir.types import Array

from . import tools

SIDE = 32
RECORD_BYTES = 1 + 3 * SIDE * SIDE  # the label comes first
RECORDS_IN_A_FILE = 10000
TRAINING_FILES = 5


def _read_records(path: str) -> Array:
    with open(path, "rb") as file:
        content = file.read()
    count, rest = divmod(len(content), RECORD_BYTES)
    if rest or not count:
        raise InputError(
            f"{path} is cut short, or is not CIFAR-10's binary version:"
            f" it has {len(content)} bytes, and a record has {RECORD_BYTES}"
        )
    if count != RECORDS_IN_A_FILE:
        click.echo(f"Warning: {path} has {count} images, where CIFAR-10's has {RECORDS_IN_A_FILE}", err=True)
    return np.frombuffer(content, np.uint8).reshape(count, RECORD_BYTES)


def _store(files: Sequence[Array], put: Put) -> None:
    digits = max(5, len(str(sum(map(len, files)) - 1)))  # so that the keys sort as the numbers do
    for position, record in enumerate(record for records in files for record in records):
        datum = pb.Datum(channels=3, height=SIDE, width=SIDE, data=record[1:].tobytes(), label=int(record[0]))
        put(b"%0*d" % (digits, position), datum.SerializeToString())


@click.command("convert_cifar_data")
@click.argument("input_folder")
@click.argument("output_folder")
@click.argument("backend", type=tools.BACKEND)
def command(input_folder: str, output_folder: str, backend: str) -> None:
    """Make databases from CIFAR-10's binary files.

    They are cifar10_train_lmdb and cifar10_test_lmdb, or end in leveldb.
    """
    log.configure()
    train, test = (os.path.join(output_folder, f"cifar10_{part}_{backend.lower()}") for part in ("train", "test"))
    with new_database(train, backend) as put_train, new_database(test, backend) as put_test:
        log.log("Writing Training data", "convert_cifar_data.cpp:52")
        files = []
        for number in range(1, TRAINING_FILES + 1):
            log.log(f"Training Batch {number}", "convert_cifar_data.cpp:55")
            files.append(_read_records(os.path.join(input_folder, f"data_batch_{number}.bin")))
        _store(files, put_train)
        log.log("Writing Testing data", "convert_cifar_data.cpp:73")
        _store([_read_records(os.path.join(input_folder, "test_batch.bin"))], put_test)

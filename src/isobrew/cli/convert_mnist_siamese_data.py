"""`convert_mnist_siamese_data`: Caffe's example program for making a database of pairs of digits."""

import random

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.frontends.caffe.formats.schema import pb

from . import tools
from .idx import read_digits


@click.command("convert_mnist_siamese_data")
@click.argument("image_file")
@click.argument("label_file")
@click.argument("database", metavar="DB_NAME")
@click.option("--backend", type=tools.BACKEND, default="LEVELDB", help="The kind of database. Default: leveldb.")
def command(image_file: str, label_file: str, database: str, backend: str) -> None:
    """Make a database of pairs from MNIST's IDX files.

    A record has a digit in each of two channels, and the label 1 if they are of one class.
    """
    log.configure()
    images, labels = read_digits(image_file, label_file)
    count, height, width = images.shape
    draw = random.Random(0).random  # the one method whose numbers Python promises to keep
    with new_database(database, backend) as put:
        log.log(f"A total of {count} items.", "convert_mnist_siamese_data.cpp:85")
        log.log(f"Rows: {height} Cols: {width}", "convert_mnist_siamese_data.cpp:86")
        for position in range(count):
            first, second = int(draw() * count), int(draw() * count)
            pair, label = images[[first, second]].tobytes(), int(labels[first] == labels[second])
            datum = pb.Datum(channels=2, height=height, width=width, data=pair, label=label)
            put(b"%08d" % position, datum.SerializeToString())

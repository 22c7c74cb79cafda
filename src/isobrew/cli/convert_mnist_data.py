"""`convert_mnist_data`: Caffe's example program for making a database of MNIST."""

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.frontends.caffe.formats.schema import pb

from . import tools
from .idx import read_digits


@click.command("convert_mnist_data")
@click.argument("image_file")
@click.argument("label_file")
@click.argument("database", metavar="DB_NAME")
@tools.backend
def command(image_file: str, label_file: str, database: str, backend: str) -> None:
    """Make a database from MNIST's IDX files."""
    log.configure()
    images, labels = read_digits(image_file, label_file)
    count, height, width = images.shape
    with new_database(database, backend) as put:
        log.log(f"A total of {count} items.", "convert_mnist_data.cpp:88")
        log.log(f"Rows: {height} Cols: {width}", "convert_mnist_data.cpp:89")
        for position, (image, label) in enumerate(zip(images, labels, strict=True)):
            datum = pb.Datum(channels=1, height=height, width=width, data=image.tobytes(), label=label)
            put(b"%08d" % position, datum.SerializeToString())
    log.log(f"Processed {count} files.", "convert_mnist_data.cpp:108")

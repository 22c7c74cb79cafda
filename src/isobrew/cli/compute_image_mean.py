"""`compute_image_mean`: Caffe's tool for averaging the images in a database."""

from collections.abc import Iterator

import click
import numpy as np
from google.protobuf.message import DecodeError

from isobrew.errors import InputError, error_context
from isobrew.files import atomic_write
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.databases import open_database
from isobrew.frontends.caffe.data.datums import datum_image
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.ir.types import Array

from . import tools

LOG_EVERY = 10000


def _images(folder: str, backend: str) -> Iterator[tuple[str, Array]]:
    database = open_database(folder, backend)
    try:
        for key, value in database.scan(b"", True):
            record = f'record "{key.decode(errors="backslashreplace")}"'
            with error_context(record):
                try:
                    image = datum_image(pb.Datum.FromString(value))
                except DecodeError:
                    raise InputError("it is not a Datum") from None
            yield record, image
    except database.errors as error:
        raise InputError(f"the database is damaged: {error}") from None


def mean_image(folder: str, backend: str) -> Array:
    """The sum is in float64, where that of any number of bytes is exact."""
    total, count = None, 0
    log.log("Starting iteration", "compute_image_mean.cpp:70")
    for record, image in _images(folder, backend):
        total = np.zeros(image.shape) if total is None else total
        if image.shape != total.shape:
            raise InputError(
                f"{record} has shape {image.shape}, but the first has {total.shape}:"
                " make the database with --resize_width and --resize_height"
            )
        total += image
        if (count := count + 1) % LOG_EVERY == 0:
            log.log(f"Processed {count} files.", "compute_image_mean.cpp:95")
    if total is None:
        raise InputError("the database is empty")
    if count % LOG_EVERY:
        log.log(f"Processed {count} files.", "compute_image_mean.cpp:101")
    return total / count


@click.command("compute_image_mean")
@click.argument("database", metavar="INPUT_DB")
@click.argument("output", metavar="[OUTPUT_FILE]", required=False)
@tools.backend
def command(database: str, output: str | None, backend: str) -> None:
    """Average the images in a database.

    Each channel's mean is logged, and the mean image is written as a .binaryproto.
    """
    log.configure()
    with error_context(database):
        mean = mean_image(database, backend)
    channels, height, width = mean.shape
    if output:
        log.log(f"Write to {output}", "compute_image_mean.cpp:108")
        blob = pb.BlobProto(num=1, channels=channels, height=height, width=width, data=mean.ravel().tolist())
        with atomic_write(output) as file:
            file.write(blob.SerializeToString())
    log.log(f"Number of channels: {channels}", "compute_image_mean.cpp:114")
    for channel, plane in enumerate(mean):
        log.log(f"mean_value channel [{channel}]: {plane.mean():g}", "compute_image_mean.cpp:119")

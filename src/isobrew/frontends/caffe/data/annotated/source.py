"""Batches of the AnnotatedDatum messages in a database."""

from collections.abc import Callable, Sequence

import numpy as np
from google.protobuf.message import DecodeError

from isobrew.errors import InputError
from isobrew.frontends.caffe.data.datums import datum_image, describer
from isobrew.frontends.caffe.data.records import Records
from isobrew.frontends.caffe.data.source import Batch, RandomStream
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

from .augmentation import Augmentation
from .objects import BOX, CLASS, COLUMNS, DIFFICULT, images_of

WORTH_A_CORE = 8192  # bytes of a record
YOLO_OBJECTS = 300
Describe = Callable[[int], str]


class SsdTruth:
    """(1, 1, rows, 8), with one row of -1 if there are no objects."""

    def shape(self, batch_size: int, objects: int) -> Shape:
        return 1, 1, max(objects, 1), COLUMNS

    def __call__(self, objects: Array, batch_size: int, describe: Describe) -> Array:
        return (objects if len(objects) else np.full((1, COLUMNS), -1, np.float32))[None, None]


class YoloTruth:
    """(N, 1, 300, 5): class - 1, centre x and y, width and height; then zeros."""

    def __init__(self, keeps_difficult: bool) -> None:
        self._keeps_difficult = keeps_difficult

    def shape(self, batch_size: int, objects: int) -> Shape:
        return batch_size, 1, YOLO_OBJECTS, 5

    def __call__(self, objects: Array, batch_size: int, describe: Describe) -> Array:
        objects = objects if self._keeps_difficult else objects[objects[:, DIFFICULT] == 0]
        images, (start, end) = images_of(objects), np.hsplit(objects[:, BOX], 2)
        places = np.arange(len(images)) - np.searchsorted(images, images)
        for row in images[places == YOLO_OBJECTS][:1]:
            raise InputError(
                f"{describe(row)}: it has more than the {YOLO_OBJECTS} objects that yolo_data_type 1 holds"
            )
        truth = np.zeros(self.shape(batch_size, 0), np.float32)
        truth[images, 0, places] = np.hstack([objects[:, CLASS, None] - 1, (start + end) / 2, end - start])
        return truth


Truth = SsdTruth | YoloTruth


class AnnotatedSource:
    def __init__(
        self, settings: Message, stream: RandomStream, augmentation: Augmentation, truth: Truth, has_boxes: bool
    ) -> None:
        """Without `has_boxes`, the first record decides between objects and one label for each picture."""
        self._settings, self._records = settings, Records(settings, stream)
        self._augmentation, self._truth = augmentation, truth
        self._types_are_given = has_boxes
        (image,), objects, (record,), _ = self._read(0, 1)
        self._has_boxes, count = has_boxes or record.HasField("type"), settings.batch_size
        labels = truth.shape(count, len(objects)) if self._has_boxes else (count, 1, 1, 1)
        self._shapes = [(count, *augmentation.first_shape(image)), labels]

    def shapes(self) -> Sequence[Shape]:
        return self._shapes

    def batch(self, index: int) -> Batch:
        images, objects, records, describe = self._read(index, self._settings.batch_size)
        for row, record in enumerate(records):
            if not self._types_are_given and record.HasField("type") != self._has_boxes:
                has, first = ("no", "one") if self._has_boxes else ("a", "none")
                raise InputError(f"{describe(row)}: it has {has} type, but the first record has {first}: set anno_type")
        pixels, objects = self._augmentation(images, objects, index, describe)
        if not self._has_boxes:
            labels = np.array([record.datum.label for record in records], np.float32)
            return Batch([pixels, labels.reshape(-1, 1, 1, 1)], describe)
        return Batch([pixels, self._truth(objects, len(images), describe)], describe)

    def _read(self, index: int, count: int) -> tuple[list[Array], Array, list[Message], Describe]:
        stored = self._records.read(index, count)
        describe = describer(stored, self._settings.source)

        def read(row: int) -> tuple[Array, Message]:
            try:
                record = pb.AnnotatedDatum.FromString(stored[row][1])
            except DecodeError:
                record = pb.AnnotatedDatum()
            if not record.HasField("datum"):
                raise InputError("it is not an AnnotatedDatum: make the database with convert_annoset")
            return datum_image(record.datum, self._augmentation.color), record

        is_slow = sum(len(value) for _, value in stored) >= WORTH_A_CORE * count
        images, records = map(list, zip(*self._augmentation.team.map(read, count, describe, is_slow), strict=True))
        rows = [
            (row, group.group_label, each.instance_id, (b := each.bbox).xmin, b.ymin, b.xmax, b.ymax, b.difficult)
            for row, record in enumerate(records)
            for group in record.annotation_group
            for each in group.annotation
        ]
        objects = np.array(rows, np.float32).reshape(-1, COLUMNS)
        for row in images_of(objects)[~np.isfinite(objects).all(1)][:1]:
            raise InputError(f"{describe(row)}: a corner of one of its boxes is not finite")
        return images, objects, records, describe

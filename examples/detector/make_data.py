"""Draws pictures of shapes into data/, with their annotations in PASCAL VOC's format and a list for each part."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent / "data"
SIZE, PARTS = 192, {"train": 600, "test": 100}


def draw_picture(rng: np.random.Generator) -> tuple[Image.Image, ElementTree.Element]:
    """Up to three bright shapes, in different quarters of a dark and noisy ground."""
    picture = Image.fromarray(
        rng.integers(30, size=(SIZE, SIZE, 3), dtype=np.uint8) + rng.integers(70, size=3, dtype=np.uint8)
    )
    pen, annotation = ImageDraw.Draw(picture), ElementTree.Element("annotation")
    for quarter in rng.permutation(4)[: rng.integers(1, 4)]:
        size = rng.integers(40, 90, 2)
        corner = np.array(divmod(quarter, 2)) * (SIZE // 2) + rng.integers(SIZE // 2 - size)
        left, top, right, bottom = box = [*corner.tolist(), *(corner + size).tolist()]
        name, color = rng.choice(["disc", "box", "triangle"]), tuple(rng.integers(110, 256, 3).tolist())
        if name == "triangle":
            pen.polygon([(left, bottom), ((left + right) // 2, top), (right, bottom)], color)
        else:
            (pen.ellipse if name == "disc" else pen.rectangle)(box, color)
        entry = ElementTree.SubElement(annotation, "object")
        ElementTree.SubElement(entry, "name").text = name
        corners = ElementTree.SubElement(entry, "bndbox")
        for tag, value in zip(["xmin", "ymin", "xmax", "ymax"], box, strict=True):
            ElementTree.SubElement(corners, tag).text = str(value)
    return picture, annotation


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    generator = np.random.default_rng(0)
    for part, count in PARTS.items():
        stems = [f"{part}{index}" for index in range(count)]
        for stem in stems:
            picture, annotation = draw_picture(generator)
            picture.save(FOLDER / f"{stem}.jpg", quality=90)
            ElementTree.ElementTree(annotation).write(FOLDER / f"{stem}.xml")
        (FOLDER / f"{part}.txt").write_text("".join(f"{stem}.jpg {stem}.xml\n" for stem in stems), "utf-8")

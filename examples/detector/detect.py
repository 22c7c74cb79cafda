"""Runs the trained detector on a picture, and writes found.png with the boxes. Usage: detect.py PICTURE"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import isobrew

FOLDER = Path(__file__).parent
NAMES = ["background", "disc", "box", "triangle"]

model = isobrew.load(FOLDER / "deploy.prototxt", FOLDER / "snapshot_iter_700.caffemodel")
picture = Image.open(sys.argv[1]).convert("RGB")
bgr = np.asarray(picture.resize((96, 96), Image.Resampling.BILINEAR), np.float32)[:, :, ::-1].transpose(2, 0, 1)
rows = model((bgr[None] - 50) * 0.02)["detections"][0, 0]

pen = ImageDraw.Draw(picture)
for _, label, confidence, *corners in rows[rows[:, 2] > 0.5]:
    box = (np.array(corners) * (picture.size * 2)).round().astype(int).tolist()
    print(f"{NAMES[int(label)]} {confidence:.2f} at {box}")
    pen.rectangle(box, outline="red")
    pen.text((box[0] + 2, box[1]), NAMES[int(label)], fill="red")
picture.save(FOLDER / "found.png")

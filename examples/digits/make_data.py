"""Writes this folder's HDF5 files and pictures: `python examples/digits/make_data.py digits.csv.gz`.

The argument is the file sklearn/datasets/data/digits.csv.gz in scikit-learn's package.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

FOLDER = Path(__file__).parent
PICTURES = {"two": 2, "four": 4, "seven": 7}


def main(csv: str) -> None:
    table = np.loadtxt(csv, np.int64, delimiter=",")
    # From counts of 0 to 16 to ordinary pixels, so that the net takes image files as they are.
    images = ((table[:, :64] * 255 + 8) // 16).astype(np.uint8).reshape(-1, 1, 8, 8)
    labels = table[:, 64].astype(np.uint8)
    held_out = np.arange(len(table)) % 5 == 0
    for name, rows in ("train", ~held_out), ("test", held_out):
        with h5py.File(FOLDER / f"{name}.h5", "w") as file:
            for key, array in ("data", images[rows]), ("label", labels[rows]):
                file.create_dataset(key, data=array, chunks=array.shape, compression="gzip", track_times=False)
        (FOLDER / f"{name}.txt").write_text(f"examples/digits/{name}.h5\n")
    for name, digit in PICTURES.items():
        Image.fromarray(images[held_out & (labels == digit)][0, 0]).save(FOLDER / f"{name}.png")


if __name__ == "__main__":
    main(*sys.argv[1:])

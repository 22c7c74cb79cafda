import contextlib
import io
import json
import os

import numpy as np
from PIL import Image
from printing import command, numbers, show

import caffe


def quietly(line):
    """The wording of tables is not public, so only the status is printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = command(line)
    print(line, "->", status)
    return output.getvalue()


def show_keys(record, keys):
    print({key: record[key] for key in keys.split()})


os.mkdir("pictures")
with open("list.txt", "w") as file:
    for k in range(5):
        Image.fromarray((numbers(9 + k, 11, 3) * 256 % 256).astype(np.uint8)).save(f"pictures/{k}.png")
        print(f"{k}.png {k % 3}", file=file)

quietly("convert_imageset -shuffle -resize_width=6 -resize_height 5 pictures/ list.txt lmdb")
quietly("compute_image_mean lmdb mean.binaryproto")
show("mean", np.fromfile("mean.binaryproto", np.uint8))
quietly("train -solver solver.prototxt")
show("trained", np.fromfile("run_iter_6.caffemodel", np.uint8))
os.remove("run_iter_6.caffemodel")
quietly("-solver=solver.prototxt train --snapshot run_iter_4.solverstate --threads 1")
show("resumed", np.fromfile("run_iter_6.caffemodel", np.uint8))
quietly("test -model train.prototxt -weights run_iter_6.caffemodel -iterations 2")

caffe.set_random_seed(1)
caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
MODEL = "net.prototxt net.caffemodel"
quietly(f"run {MODEL} pictures/0.png --mean 104,117,123 --scale 1/255 --channels rgb --blob prob --save saved")
show("run", np.load("saved/0.npz")["prob"])
quietly(f"run {MODEL} missing.png")
quietly("run --no-such-flag")

quietly(f"fingerprint {MODEL} --seed 4 -o print.json")
with open("print.json") as file:
    record = json.load(file)
show_keys(record, "format files seed")
for layer in record["layers"]:
    print(layer["name"], layer["type"], layer["tops"][0]["digest"][:16])
show_keys(json.loads(quietly("verify print.json --json")), "format_version device difference")
changed = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel")
changed.params["score"][1].data[0] = 1
changed.save("changed.caffemodel")
show_keys(json.loads(quietly("verify print.json net.prototxt changed.caffemodel --json"))["difference"], "cause layer")

report = json.loads(quietly(f"compare {MODEL} --against reference --json"))
show_keys(report, "format_version against tolerance runs findings")
for row in report["rows"]:
    show_keys(row, "layer type blob verdict total own variation")
report = json.loads(quietly(f"inspect {MODEL} --json"))
show_keys(report, "format_version parameters flops forks hazards")
for layer in report["layers"]:
    show_keys(layer, "name type tops parameters flops")

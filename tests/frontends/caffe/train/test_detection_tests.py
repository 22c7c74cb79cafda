"""SSD's test: the solver's detection_eval, and DetectionOutput's saved results."""

import json
import re
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from train_support import CLASSIFIER, SGD, inputs, job_folder, layer, make_solver, write_job  # noqa: F401
from workers_support import ISOBREW, finished

import caffe
import isobrew
from isobrew import ModelError, ModelWarning, dnn
from isobrew.cli import parse_log, test

# Six pictures in batches of two, with one prior. Picture k has the score k / 8 for class 1, which is too low in the
# first three; the object is under the prior in pictures 3 and 5. Class 2 is never found.
BOX = [0.25, 0.25, 0.75, 0.5]
SAVING = """output_directory: "out/main" output_name_prefix: "det_" output_format: "VOC"
    label_map_file: "labels.txt" name_size_file: "sizes.txt" """
TEST = f'{SGD} test_net: "test.prototxt" test_interval: 1 eval_type: "detection" snapshot_after_train: false'
VOC_LINES = "3 0.375 25 10 76 20\n4 0.5 25 10 76 20\n0005 0.625 25 10 76 20\n"


def detection_output(saving=SAVING):
    settings = f"num_classes: 3 confidence_threshold: 0.3 save_output_param {{ {saving} }}"
    return layer("DetectionOutput", "moves scores priors", "found", f"detection_output_param {{ {settings} }}")


def write_test_net(saving=SAVING, evaluates=True, names=("cat", "dog")):
    objects = [[k % 2, 1, 0, *(BOX if k in (3, 5) else [0, 0, 0.1, 0.1]), 0] for k in range(6)]
    with h5py.File("boxes.h5", "w") as file:
        file.update(moves=np.zeros((6, 4)), scores=[[0, k / 8, 0] for k in range(6)], rows=objects)
        file["priors"] = [[BOX, [1] * 4]] * 6
    Path("boxes.txt").write_text("boxes.h5\n")
    Path("sizes.txt").write_text("".join(f"{name} 41 103\n" for name in [*"01234", "0005"]))
    items = "".join(f'item {{ name: "{name}" label: {k} }}\r\n' for k, name in enumerate(["none", *names]))
    Path("labels.txt").write_bytes(items.encode("utf-8-sig"))
    text = layer("HDF5Data", "", "moves scores priors rows", 'hdf5_data_param { source: "boxes.txt" batch_size: 2 }')
    text += detection_output(saving)
    if evaluates:
        text += layer("Reshape", "rows", "objects", "reshape_param { shape { dim: [1, 1, -1, 8] } }")
        settings = 'detection_evaluate_param { num_classes: 3 name_size_file: "sizes.txt" }'
        text += layer("DetectionEvaluate", "found objects", "detection_eval", settings)
    Path("test.prototxt").write_text(text + ("" if evaluates else layer("Silence", "rows", "")))


def run_over_the_pictures():
    net = caffe.Net("test.prototxt", caffe.TEST)
    for _ in range(3):
        assert not Path("out").is_dir()
        found = net.forward(blobs=["found"])["found"]
    assert found[0, 0, :, 2].tolist() == [0.5, 0.625]


def saved():
    return {path.name: path.read_text() for path in Path("out/main").iterdir()}


@pytest.mark.parametrize(("version", "precision"), [("Integral", 5 / 18), ("11point", 10 / 33)])
def test_the_log_has_the_forks_lines_and_parse_log_reads_them(version, precision, capsys):
    write_test_net()
    make_solver(CLASSIFIER, f'{TEST} test_iter: 3 ap_version: "{version}" show_per_class_result: true').solve()
    Path("log").write_text(log := capsys.readouterr().err)
    assert re.findall(r"\] (.*)", log.partition("Testing net (#0)")[2])[:3] == [
        f"class1: {precision:g}",
        "Missing true_pos for label: 2",
        f"    Test net output #0: detection_eval = {precision / 2:g}",
    ]
    assert CliRunner().invoke(parse_log.command, ["log", "."]).exit_code == 0
    assert Path("log.test").read_text().split()[1].endswith(f",{precision / 2:g}")
    assert saved() == {"det_cat.txt": VOC_LINES, "det_dog.txt": ""}


def test_several_workers_score_and_save_as_one_does():
    write_test_net()
    log = finished(
        *ISOBREW, "train", "-solver", write_job(CLASSIFIER, f"{TEST} test_iter: 3 max_iter: 1"), "--workers=2"
    )
    assert log.count(f"detection_eval = {5 / 36:g}") == 2
    assert saved()["det_cat.txt"] == VOC_LINES


def test_a_resumed_run_keeps_its_place_and_saves_only_whole_sets(capsys):
    write_test_net()
    first, second = (make_solver(CLASSIFIER, f"{TEST} test_iter: 2") for _ in range(2))
    first.step(1)
    first.snapshot()
    second.restore("solver_iter_1.solverstate")
    second.step(1)
    assert "has not seen all 6 test pictures" in capsys.readouterr().err
    assert not Path("out").exists()
    second.step(1)
    assert saved()["det_cat.txt"] == VOC_LINES


def test_an_interrupted_test_is_repeated_from_its_first_picture():
    write_test_net()
    solver = make_solver(CLASSIFIER, f"{TEST} test_iter: 3")
    judging = "isobrew.frontends.caffe.layers.forks.ssd.detection_evaluate.verdicts"  # first in the second batch
    with mock.patch(judging, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        solver.step(1)
    solver.step(1)
    assert saved()["det_cat.txt"] == VOC_LINES


@pytest.mark.parametrize(
    ("settings", "evaluates", "message"),
    [
        (TEST.replace('"detection"', '"boxes"'), True, 'unknown eval_type "boxes"'),
        (f'{TEST} ap_version: "12point"', True, 'unknown ap_version "12point"'),
        (TEST, False, r'"found" has shape \(1, 1, 2, 7\)'),
        (TEST.replace("detection", "classification"), True, 'scores it with eval_type: "detection"'),
    ],
)
def test_refusals(settings, evaluates, message):
    write_test_net(evaluates=evaluates)
    with pytest.raises((ModelError, isobrew.InputError), match=message):
        make_solver(CLASSIFIER, f"{settings} test_iter: 3").step(1)


@pytest.mark.parametrize("evaluates", [True, False])
@pytest.mark.filterwarnings("ignore::isobrew.ModelWarning")
def test_the_test_command_gives_every_mean_precision_and_saves(evaluates):
    write_test_net(evaluates=evaluates)
    caffe.Net("test.prototxt", caffe.TEST).save("weights")
    result = CliRunner().invoke(test.command, ["--model=test.prototxt", "--weights=weights", "--iterations=3"])
    assert result.exit_code == 0, result.exception
    assert (f"detection_eval (11point) = {5 / 33:g}" in result.output) == evaluates
    assert saved()["det_cat.txt"] == VOC_LINES


def test_coco_and_ilsvrc_have_one_file_each():
    write_test_net(SAVING.replace("VOC", "COCO"), names=("17", "dog"))
    run_over_the_pictures()
    assert json.loads(saved()["det_.json"]) == [
        {"image_id": k, "category_id": 17, "bbox": [25.75, 10.25, 51.5, 10.25], "score": k / 8} for k in (3, 4, 5)
    ]
    Path("out").rename("earlier")
    padding = "resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 9 width: 9 }"
    write_test_net(f"{SAVING.replace('VOC', 'ILSVRC')} num_test_image: 5 {padding}")
    run_over_the_pictures()
    assert saved() == {"det_.txt": "3 1 0.375 25 0 76 20\n4 1 0.5 25 0 76 20\n"}


def test_a_class_name_stays_in_the_folder():
    write_test_net(SAVING.replace("det_", ""), names=("../cat", "tv/monitor"))
    run_over_the_pictures()
    assert saved() == {".._cat.txt": VOC_LINES, "tv_monitor.txt": ""}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("labels.txt", "/home/someone/labels.txt", "no such file"),
        ("sizes.txt", "labels.txt", "labels.txt:1: expected a name, a height and a width"),
        ("VOC", "KITTI", 'unknown output_format "KITTI"'),
        ('"VOC"', '"VOC" num_test_image: 7', "lists 6 pictures"),
        ("out/main", "sizes.txt/main", "cannot make the folder"),
    ],
)
def test_what_prevents_saving_is_only_a_warning(old, new, cause):
    write_test_net(SAVING.replace(old, new))
    with pytest.warns(ModelWarning, match=f"results are not saved.*{cause}"):
        run_over_the_pictures()
    assert not Path("out").exists()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("labels", ["labels.txt", "/home/someone/labels.txt"])
def test_load_and_dnn_neither_save_nor_warn(labels):
    write_test_net()
    arrays = {"moves": np.zeros((1, 4)), "scores": np.ones((1, 3)), "priors": np.array([[BOX, [1] * 4]])}
    saving = SAVING.replace("labels.txt", labels) + "num_test_image: 1"
    Path("deploy.prototxt").write_text(inputs(**{k: x.shape for k, x in arrays.items()}) + detection_output(saving))
    assert isobrew.load("deploy.prototxt")(**arrays)["found"].shape == (1, 1, 2, 7)
    net = dnn.readNetFromCaffe("deploy.prototxt")
    for name, array in arrays.items():
        net.setInput(array.astype(np.float32), name)
    assert net.forward()[0, 0, :, 1].tolist() == [1, 2]
    assert not Path("out").exists()

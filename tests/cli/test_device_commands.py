import subprocess
import sys

from cli_support import fails, succeeds

import isobrew
from isobrew.devices import choice


def test_devices_lists_every_kind():
    names = [line.split()[0].partition(":")[0] for line in succeeds("devices").stdout.splitlines()]
    assert list(dict.fromkeys(names)) == ["cpu", "cuda", "opencl", "reference"]


def test_device_query_fails_without_a_gpu(monkeypatch):
    monkeypatch.setattr(choice, "_gpu_kind", lambda index, quiet: None)
    assert "no GPU" in fails("device_query", "-gpu", 0)
    assert "numbers of GPUs" in fails("device_query", "-gpu", "first")


def test_device_query_describes_a_gpu(device, monkeypatch):
    kind = device.name.partition(":")[0]
    monkeypatch.setattr("isobrew.cli.device_query.gpu_name", lambda index: kind)
    assert device.description in succeeds("device_query", "-gpu=0").stderr


def test_caffes_spelling_of_the_programs_own_flags():
    assert isobrew.__version__ in succeeds("-version").stdout
    assert "device_query" in succeeds("-help").stdout
    assert "--modle" in fails("time", "-modle", "x")


def test_a_process_ends_with_one_line_and_a_status():
    done = subprocess.run([sys.executable, "-m", "isobrew", "run", "absent", "x.png"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Error: absent: no such file\n")


def test_gpu_mode_opens_no_gpu_but_its_own(monkeypatch):
    opened = []
    monkeypatch.setattr("isobrew.devices.gpu.device_count", lambda kind: 4)
    monkeypatch.setattr(choice, "open_device", opened.append)
    monkeypatch.setattr(choice, "_gpu_kind", choice._gpu_kind.__wrapped__)
    assert choice.gpu_count() == 4
    assert choice.gpu_name(2) == "cuda:2"
    assert choice.gpu_name(4) == "cuda:4"
    assert opened == ["cuda:2"]

import contextlib
import functools
import inspect
import sys

import pytest
from click.testing import CliRunner
from support import open_or_skip

from caffe._mode import MODE
from isobrew.frontends.caffe.worker import WORKER


@contextlib.contextmanager
def keeping_stderr(runner, *arguments, isolation=CliRunner.isolation, **options):
    with isolation(runner, *arguments, **options) as streams:
        sys.stderr.reconfigure(write_through=True)
        yield streams


if "mix_stderr" in inspect.signature(CliRunner).parameters:  # before click 8.2, it is neither apart nor flushed
    CliRunner.__init__ = functools.partialmethod(CliRunner.__init__, mix_stderr=False)
    CliRunner.isolation = keeping_stderr


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every net on the slow devices too")
    parser.addoption("--zoo", metavar="FOLDER", help="trained models to hold to the same bits, one in each subfolder")


def pytest_generate_tests(metafunc):
    """Gives an argument `<kind>_seed` as many seeds as its module's `SEEDS[kind]` says: (quick, thorough)."""
    for kind, counts in getattr(metafunc.module, "SEEDS", {}).items():
        if f"{kind}_seed" in metafunc.fixturenames:
            metafunc.parametrize(f"{kind}_seed", range(counts[metafunc.config.getoption("thorough")]))


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in "ISOBREW_DEVICE", "ISOBREW_THREADS", "ISOBREW_CPU":
        monkeypatch.delenv(name, raising=False)
    for settings in MODE, WORKER:
        for name, value in vars(type(settings)()).items():
            monkeypatch.setattr(settings, name, value)


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def device(request, monkeypatch):
    """Each device that this machine has, made the default one for the test and its child processes."""
    monkeypatch.setenv("ISOBREW_DEVICE", request.param)
    return open_or_skip(request.param)

import contextlib
import functools
import gc
import inspect
import os
import sys

import pytest
import quick_pocl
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
    parser.addoption("--slow", action="store_true", help="run the tests that are marked slow too, as CI does")
    parser.addoption(
        "--thorough", action="store_true", help="also try thousands of seeds, and every net on every device"
    )
    parser.addoption("--zoo", metavar="FOLDER", help="trained models to hold to the same bits, one in each subfolder")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow, as in CI")
    config.option.slow |= config.option.thorough
    # The tests start hundreds of Python processes. Each would compile the package, and start threads that spin.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        for item in filter(is_slow, items):
            item.add_marker(pytest.mark.skip("slow: pass --slow"))


def is_slow(item):
    """The pins take a thousand kernels on OpenCL. Other tests hold that device to the reference with far fewer."""
    device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    return item.get_closest_marker("slow") or (item.path.parent.name == "digests" and device == "opencl")


def pytest_collection_finish():
    """Tracing makes many small objects, and each full collection would walk through all the tests too."""
    gc.freeze()
    gc.set_threshold(10_000)


def pytest_generate_tests(metafunc):
    """Gives an argument `<kind>_seed` as many seeds as its module's `SEEDS[kind]` says: (quick, thorough)."""
    for kind, counts in getattr(metafunc.module, "SEEDS", {}).items():
        if f"{kind}_seed" in metafunc.fixturenames:
            metafunc.parametrize(f"{kind}_seed", range(counts[metafunc.config.getoption("thorough")]))


@pytest.fixture(autouse=True)
def quick_opencl_builds(request, monkeypatch):
    if not request.config.getoption("thorough"):
        tests_the_generator = request.path.parent.name in ("devices", "ir")
        quick_pocl.install(monkeypatch, optimizes=tests_the_generator or request.config.getoption("slow"))


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in "ISOBREW_DEVICE", "ISOBREW_THREADS", "ISOBREW_CPU", "GLOG_minloglevel":
        monkeypatch.delenv(name, raising=False)
    for settings in MODE, WORKER:
        for name, value in vars(type(settings)()).items():
            monkeypatch.setattr(settings, name, value)


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def device(request, monkeypatch):
    """Each device that this machine has, made the default one for the test and its child processes."""
    monkeypatch.setenv("ISOBREW_DEVICE", request.param)
    return open_or_skip(request.param)

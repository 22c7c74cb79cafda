"""Runs seeded trials in a child process under caps on memory and time. By hand, for a long run:

    python tests/faults/mutation_campaign.py layers 0 5000

A trial may give a result or one of isobrew's exceptions. Anything else is printed with its seed, and with the
folder that holds its files.
"""

import faulthandler
import importlib
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
MEMORY, SECONDS = 1200 << 20, 20  # of address space, and of processor time for each trial
KINDS = {  # each is a function of its module
    "mutation_trials": ["layers", "indices", "forks", "data", "solvers", "prototxts", "snapshots", "fingerprints"],
    "mutation_data": ["annotations", "label_maps", "records", "lists", "pictures"],
    "mutation_onnx": ["operators", "quantized"],
    "mutation_graphs": ["graphs"],
}


def capped(*arguments, **options):
    """Python with those arguments, short of memory."""
    folders = "", "faults", "digests", "frontends/caffe/layers", "frontends/caffe/train", "../src"
    paths = os.pathsep.join(str(TESTS / folder) for folder in folders)
    settings = {"ISOBREW_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "PYTHONPATH": paths}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | settings | {"GLOG_minloglevel": "3"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY)),
        capture_output=True,
        text=True,
        errors="replace",
        **options,
    )


def campaign(kind, start, stop, folder):
    """Yields each seed with "result", "refusal" or a description of a fault."""
    while start < stop:
        child = capped(__file__, "--child", kind, start, min(stop, start + 500), cwd=folder)
        for line in child.stdout.splitlines():
            yield start, json.loads(line)
            start += 1
        if child.returncode:
            how = "a hang" if child.returncode == -signal.SIGPROF else f"a crash (status {child.returncode})"
            yield start, f"{how}\n" + "\n".join(child.stderr.splitlines()[-40:][:25])
            start += 1


def run_trials(kind, start, stop):
    from isobrew import Error

    (module,) = (module for module, kinds in KINDS.items() if kind in kinds)
    trial = getattr(importlib.import_module(module), kind)
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    warnings.simplefilter("ignore")
    home = Path.cwd()
    for seed in range(start, stop):
        (folder := home / f"{kind}{seed}").mkdir()
        os.chdir(folder)
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            trial(random.Random(f"{kind} {seed}"))
            outcome = "result"
        except Error as error:
            outcome = "refusal" if len(str(error).split()) > 3 else f"a message that says too little: {error}"
        except Exception as error:
            outcome = "".join(traceback.format_exception(error, limit=-3, chain=False))[-1500:]
        os.chdir(home)
        if outcome in ("result", "refusal"):
            shutil.rmtree(folder)
        print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    kind, start, stop = sys.argv[-3], int(sys.argv[-2]), int(sys.argv[-1])
    if "--child" in sys.argv:
        run_trials(kind, start, stop)
    else:
        folder, counts = tempfile.mkdtemp(prefix="mutations-"), Counter()
        for seed, outcome in campaign(kind, start, stop, folder):
            is_fault = outcome not in ("result", "refusal")
            counts["fault" if is_fault else outcome] += 1
            if is_fault:
                print(f"{folder}/{kind}{seed}: {outcome}", flush=True)
        print(dict(counts))
        sys.exit(counts["fault"] > 0)

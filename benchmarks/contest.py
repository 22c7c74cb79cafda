"""Runs runtimes against each other, each in a worker process: first their results, then their times, in turn."""

import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

REPOSITORY = Path(__file__).resolve().parent.parent


class Failure(Exception):
    pass


class Missing(Failure):
    pass


@dataclass
class Entry:
    """A runtime and what it is to run."""

    name: str
    factory: str  # "module.function" in this package, which returns a Runner
    arguments: dict[str, Any]
    environment: dict[str, str] = field(default_factory=dict)
    python: str | None = sys.executable  # None if it is not installed
    tolerance: float = 1e-3  # for its difference from the first entry's output, as a part of that output's scale
    worker: str = ""  # the name of another entry whose process it shares


@dataclass
class Result:
    output: Any = None
    seconds: float | None = None
    figure: float | None = None
    note: str = ""
    problem: Failure | None = None


class Worker:
    def __init__(self, entry: Entry, patience: float) -> None:
        if entry.python is None:
            raise Missing("not given")
        environment = os.environ | {"GLOG_minloglevel": "2"} | entry.environment
        # Another Python must not find isobrew's `caffe` through PYTHONPATH.
        command = [entry.python, *["-E"] * (entry.python != sys.executable), "-m", f"{__package__}.worker"]
        self._patience = patience
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY, env=environment
        )

    def ask(self, *request: Any) -> Any:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with contextlib.suppress(BrokenPipeError):  # then the answer is empty
            print(json.dumps(request), file=requests, flush=True)
        if not select.select([answers], [], [], self._patience)[0]:
            raise Failure(f"no answer in {self._patience:g} s")
        if not (line := answers.readline()):
            raise Failure(f"its process ended with status {self._process.wait()}")
        answer = json.loads(line)
        if "value" not in answer:
            raise Missing(answer["missing"]) if "missing" in answer else Failure(answer["failed"])
        return answer["value"]

    def open(self, entry: Entry) -> Result:
        facts = self.ask("open", entry.name, entry.factory, entry.arguments)
        return Result(np.array(facts["output"]), figure=facts["figure"], note=facts["note"])

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError), self._process:
            self._process.kill()


def difference(output: Any, expected: Any) -> float:
    """The largest, as a part of the expected output's scale."""
    return float(np.abs(output - expected).max() / np.abs(expected).max()) if output.shape == expected.shape else np.inf


class Contest:
    """Workers are kept from one race to the next, since importing a runtime takes longer than timing it."""

    def __init__(self, rounds: int, budget: float, patience: float) -> None:
        self._rounds, self._budget, self._patience = rounds, budget, patience
        self._workers: dict[str, Worker] = {}

    def fresh_worker(self, entry: Entry) -> contextlib.closing[Worker]:
        return contextlib.closing(Worker(entry, self._patience))

    def race(self, entries: Sequence[Entry], timed: bool = True) -> dict[str, Result]:
        """The median over the rounds of each entry whose output agrees with the first that gave one."""
        return self._judge(entries, {entry.name: self._open(entry) for entry in entries}, timed)

    def _open(self, entry: Entry) -> Result:
        results = {entry.name: Result()}
        with self._noting_failure(entry, results):
            results[entry.name] = self._worker(entry).open(entry)
        return results[entry.name]

    def _judge(self, entries: Sequence[Entry], results: dict[str, Result], timed: bool) -> dict[str, Result]:
        times: dict[str, list[float]] = {entry.name: [] for entry in entries}
        opened = [entry for entry in entries if not results[entry.name].problem]
        for entry in opened[1:]:
            apart = difference(results[entry.name].output, results[opened[0].name].output)
            if not apart <= entry.tolerance:
                results[entry.name].problem = Failure(
                    f"its result differs from that of {opened[0].name} by {apart:.1e}"
                )
        for turn in range(self._rounds + 1 if timed else 0):  # the first round only warms up
            for entry in (entry for entry in opened if not results[entry.name].problem):
                with self._noting_failure(entry, results):
                    times[entry.name].append(self._worker(entry).ask("time", entry.name, self._budget * bool(turn)))
        for entry in opened:
            if timed and not results[entry.name].problem:
                results[entry.name].seconds = statistics.median(times[entry.name][1:])
        for entry in (entry for entry in opened if self._key(entry) in self._workers):
            with self._noting_failure(entry, results):
                self._worker(entry).ask("clear")
        return results

    def races(self, fields: Sequence[Sequence[Entry]]) -> Iterator[dict[str, Result]]:
        """Opens all the entries at once, each in a new process, so that they compile side by side. Then races them."""
        contests = [Contest(self._rounds, self._budget, self._patience) for _ in fields]
        with contextlib.ExitStack() as stack:
            with ThreadPoolExecutor(max(sum(map(len, fields)), 1)) as pool:
                pending = [
                    {entry.name: pool.submit(contest._open, entry) for entry in entries}
                    for contest, entries in zip(
                        map(stack.enter_context, map(contextlib.closing, contests)), fields, strict=True
                    )
                ]
            for contest, entries, opened in zip(contests, fields, pending, strict=True):
                yield contest._judge(entries, {name: future.result() for name, future in opened.items()}, True)

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    @staticmethod
    def _key(entry: Entry) -> str:
        return f"{entry.worker or entry.name} {entry.environment}"

    def _worker(self, entry: Entry) -> Worker:
        if self._key(entry) not in self._workers:
            self._workers[self._key(entry)] = Worker(entry, self._patience)
        return self._workers[self._key(entry)]

    @contextlib.contextmanager
    def _noting_failure(self, entry: Entry, results: dict[str, Result]) -> Iterator[None]:
        """A worker that failed is replaced: a fault on a GPU spoils the whole process."""
        try:
            yield
        except Failure as failure:
            results[entry.name].problem = failure
            if worker := self._workers.pop(self._key(entry), None):
                worker.close()

"""The threads that run a program's steps, watched through tasks that are Python functions."""

import ctypes
import random
import threading
import time
from array import array
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from isobrew.devices.cpu import helpers, teams, threads
from isobrew.devices.cpu.isa import choose
from isobrew.devices.cpu.waiting import function_address

PATIENCE = 60  # seconds, after which a thread counts as stuck
CORES = 6


@pytest.fixture(scope="module")
def pool():
    return helpers.ThreadPool(CORES)


@pytest.fixture
def run(pool, monkeypatch):
    """Calls `task(step, task, member)` for steps of so many tasks, on a machine that seems to have six cores."""
    monkeypatch.setattr(threads, "helpers", lambda process: pool)

    def run_steps(task, counts, thread_count):
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(task)
        steps = array("q", [word for step, n in enumerate(counts) for word in (function_address(kernel), step, n)])
        threads.run(steps, choose("native"), thread_count)

    return run_steps


def test_each_task_runs_once_after_the_step_before_and_no_two_threads_share_a_number(run):
    def lead(seed):
        rng = random.Random(seed)
        for _ in range(25):
            counts, most = [rng.choice([0, 1, 2, 3, 7, 20]) for _ in range(rng.randrange(8))], rng.randint(1, 8)
            events = []

            def task(*place, events=events):
                events.append((*place, 1))
                time.sleep(0)
                events.append((*place, -1))

            run(task, counts, most)
            assert [step for step, *_ in events] == [step for step, n in enumerate(counts) for _ in range(2 * n)]
            assert sorted(e[:2] for e in events if e[3] > 0) == [(s, k) for s, n in enumerate(counts) for k in range(n)]
            busy = Counter()
            for *_, member, change in events:
                busy[member] += change
                assert busy[member] <= 1 and member < most

    with ThreadPoolExecutor(5) as callers:
        list(callers.map(lead, range(5)))


def test_a_thread_that_is_held_up_loses_the_rest_of_its_share(run):
    done, waits = threading.Semaphore(0), []

    def task(step, number, member):
        if number == 0:
            waits.extend(done.acquire(timeout=PATIENCE) for _ in range(11))
        done.release()

    run(task, [12], 2)
    assert waits == [True] * 11


@pytest.mark.parametrize(("callers", "each"), [(2, 3), (3, 2), (6, 1)])
def test_callers_divide_the_cores_and_the_last_gets_them_all(run, pool, callers, each):
    """Every task of a step waits for a full team, and for the other teams."""
    arrived, full = threading.Barrier(callers), threading.Barrier(CORES)

    def lead(_):
        members = {}

        def task(step, number, member):
            if step == 0:
                arrived.wait(PATIENCE)
            elif member not in members:
                members[member] = threading.get_ident()
                full.wait(PATIENCE)

        run(task, [1, 12], CORES)
        return members

    def alone():
        members, together = set(), threading.Barrier(CORES)
        while pool._words[teams.PRESENT].bit_count() > 1:  # those that have just left keep their cores for a moment
            run(lambda *place: None, [2], CORES)
        run(lambda step, number, member: (members.add(member), together.wait(PATIENCE)), [CORES], CORES)
        return members

    assert alone() == set(range(CORES))
    with ThreadPoolExecutor(callers) as leaders:
        found = list(leaders.map(lead, range(callers)))
    assert [sorted(members) for members in found] == [list(range(each))] * callers
    assert len({thread for members in found for thread in members.values()}) == CORES
    assert alone() == set(range(CORES))


def test_more_callers_than_there_are_teams(run):
    callers = teams.MAX_TEAMS + 3
    arrived, tasks = threading.Barrier(callers), []

    def task(step, number, member):
        tasks.append(number) if step else arrived.wait(PATIENCE)

    with ThreadPoolExecutor(callers) as leaders:
        list(leaders.map(lambda _: run(task, [1, 3], 2), range(callers)))
    assert Counter(tasks) == dict.fromkeys(range(3), callers)

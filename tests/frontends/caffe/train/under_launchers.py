"""Jobs under Debian's Slurm, Open MPI and MPICH. `.ci/launchers` starts the cluster and names this file to pytest."""

import re
import shlex
import sys
import sysconfig
from pathlib import Path

import pytest
from train_support import CLASSIFIER, job_folder  # noqa: F401
from workers_support import ISOBREW, MPIEXEC, Job, alone, digest_in, finished, is_running, kill, wait_until, write

OPEN_MPI = "mpiexec.openmpi --allow-run-as-root --oversubscribe"
# Each with the library that suits it.
LAUNCHERS = {
    "srun --mpi=pmi2 --kill-on-bad-exit -n 2": "MPICH",
    "srun --mpi=pmix --kill-on-bad-exit -n 2": "Open MPI",
    f"{OPEN_MPI} -n 2": "Open MPI",
    "mpiexec.mpich -n 2": "MPICH",
    "mpiexec.mpich -pmi-port -n 2": "MPICH",
}
NESTED = {
    f"salloc -n 2 {MPIEXEC} -pmi-port -n 2": "pip",
    f"srun --mpi=pmi2 -n 1 {OPEN_MPI} -n 2": "Open MPI",
}
UNSUITED = {
    "mpiexec.mpich -pmi-port -n 2": "Open MPI",
    "srun --mpi=pmix -n 2": "MPICH",
    f"{OPEN_MPI} -n 2": "MPICH",
}
ENDLESS = "max_iter: 100000000"


def under(launchers):
    return pytest.mark.parametrize(("launcher", "library"), launchers.items())


def loading(library):
    """The variables that make mpi4py load Debian's Open MPI or MPICH, or the MPICH of the mpi extra."""
    if library == "MPICH":  # mpi4py's wheel asks for it by MPICH's own name, which Debian has changed
        Path("libmpi.so.12").symlink_to(Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "libmpich.so.12"))
        return {"MPI4PY_LIBMPI": "libmpich.so.12", "LD_LIBRARY_PATH": str(Path.cwd())}
    return {"MPI4PY_LIBMPI": "libmpi.so.40"} if library == "Open MPI" else {}


def digests_in(log):
    return re.findall(r"weights digest: (\w+)", log)


@under(LAUNCHERS | NESTED)
def test_the_command_gives_one_workers_weights(launcher, library):
    expected = alone(6)
    log = finished(*launcher.split(), *ISOBREW, *write(3), **loading(library))
    assert "2 workers with iter_size 3 exchange over MPI" in log
    assert digest_in(log) == expected


@under(LAUNCHERS)
def test_pycaffe_gives_one_workers_weights(launcher, library):
    expected, script = alone(6), Path(__file__).with_name("launched_job.py")
    write(3)
    log = finished(*launcher.split(), sys.executable, script, ISOBREW_DEVICE="cpu", **loading(library))
    assert re.findall(r"worker \d of 2: (\w+)", log) == [expected] * 2
    assert "by itself" not in log


@pytest.mark.parametrize(("mpi", "flags"), [("none", ""), ("none", "-workers 1"), ("pmix", "-workers 1")])
def test_the_tasks_of_a_step_train_independently(mpi, flags):
    expected = [alone(1, CLASSIFIER), alone(2, CLASSIFIER)]
    for task in range(2):
        Path(write(task + 1, net=CLASSIFIER)[-1]).rename(f"task{task}.prototxt")
    command = f"{shlex.join(ISOBREW)} train -solver task$SLURM_PROCID.prototxt {flags}"
    log = finished("srun", f"--mpi={mpi}", "-n", "2", "sh", "-c", command)
    assert sorted(digests_in(log)) == sorted(expected)
    assert ("trains by itself" in log) == (mpi != "none" or not flags)


def test_a_batch_script_of_two_tasks_is_one_process_and_may_start_workers():
    expected, command = [alone(1, CLASSIFIER), alone(2, CLASSIFIER)], shlex.join([*ISOBREW, *write(1, net=CLASSIFIER)])
    script = f"{command} && srun --mpi=pmi2 -n 1 {command} -workers 2 && touch done"
    finished("sbatch", "-n", "2", "-o", "batch.log", "--wrap", f"{script} || touch done")
    wait_until(Path("done").exists)  # sbatch --wait polls too seldom
    assert digests_in(Path("batch.log").read_text()) == expected


@under(UNSUITED)
def test_a_library_that_does_not_suit_the_launcher_is_refused(launcher, library):
    log = finished(*launcher.split(), *ISOBREW, *write(1, net=CLASSIFIER), fails=True, **loading(library))
    assert "sees only this one" in log
    assert "Solving" not in log


@under(dict(list(LAUNCHERS.items())[:4]))
def test_a_killed_rank_ends_the_job(launcher, library):
    with Job(*launcher.split(), *ISOBREW, *write(1, ENDLESS, CLASSIFIER), **loading(library)) as job:
        job.wait_for("Iteration 2")
        kill(job.pids[1])
        job.end(fails=True, seconds=60)
        wait_until(lambda: not any(map(is_running, job.pids)), seconds=30)


@under({"srun --mpi=pmi2 -n 2": "MPICH", "srun --mpi=pmix -n 2": "Open MPI", "mpiexec.mpich -n 2": "MPICH"})
def test_a_rank_that_lacks_the_solver_ends_the_job(launcher, library):
    Path(write(1, net=CLASSIFIER)[-1]).rename("rank0.prototxt")
    command = f"exec {shlex.join(ISOBREW)} train -solver rank$PMI_RANK$PMIX_RANK.prototxt"
    with Job(*launcher.split(), "sh", "-c", command, **loading(library)) as job:
        assert "Error: worker 1: rank1.prototxt: no such file" in job.end(fails=True, seconds=60)

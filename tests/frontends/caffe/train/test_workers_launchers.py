"""What a process makes of a launcher's variables, as under_launchers.py meets them under the real ones."""

import sys
import warnings
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from train_support import CLASSIFIER, job_folder  # noqa: F401
from workers_support import alone, digest_in, write

import caffe
from isobrew import Error, ModelWarning
from isobrew.cli import train
from isobrew.frontends.caffe.train.workers.launch import find_link

STEP = "SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2"
# Each as rank 0 sees it, which has the least to go by.
JOBS = {
    "Hydra": "PMI_SIZE=2 PMI_RANK=0 MPI_LOCALNRANKS=2",
    "Hydra with -pmi-port": "PMI_PORT=host:1 PMI_ID=0 MPI_LOCALNRANKS=2",
    "Hydra with -pmi-port in sbatch": "PMI_PORT=host:1 PMI_ID=0 MPI_LOCALNRANKS=2 SLURM_STEP_NUM_TASKS=1",
    "Open MPI": "OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0 PMIX_NAMESPACE=1",
    "Open MPI in a step of one task": "OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0 PMI_SIZE=1 PMI_RANK=0 PMI_FD=999",
    "srun with PMI-2": f"{STEP} PMI_SIZE=2 PMI_RANK=0",
    "srun with PMIx": f"{STEP} PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.2.0",
    "srun with PALS": f"{STEP} PALS_RANKID=0",
}
OF_UNKNOWN_SIZE = ["PMI_PORT=host:1 PMI_ID=0 MPI_LOCALNRANKS=1", "PMIX_RANK=0 PMIX_NAMESPACE=prterun"]
SINGLE = [
    "",
    "SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_MPI_TYPE=pmix",  # a batch script
    "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.2.0",
    "PMI_SIZE=1 PMI_RANK=0 MPI_LOCALNRANKS=1",
    "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
    "PMI_SIZE= PMI_RANK= SLURM_STEP_NUM_TASKS=many",
]
each_job = pytest.mark.parametrize("variables", JOBS.values(), ids=JOBS)


@pytest.fixture
def launched(monkeypatch):
    """Sets variables, and puts in mpi4py's place one that sees `size` ranks, or none that can be imported."""

    def launch(variables, size=None):
        for variable in variables.split():
            monkeypatch.setenv(*variable.split("="))
        world = SimpleNamespace(Dup=lambda: SimpleNamespace(rank=0, size=size))
        mpi = SimpleNamespace(COMM_WORLD=world, get_vendor=lambda: ("Some MPI", ()))
        monkeypatch.setitem(sys.modules, "mpi4py", size and SimpleNamespace(MPI=mpi))

    with warnings.catch_warnings():
        warnings.simplefilter("error", ModelWarning)
        yield launch


@each_job
def test_a_job_is_joined_or_refused_unless_its_ranks_are_told_to_train_alone(launched, variables, capsys):
    launched(variables, size=2)
    assert find_link(None).count == 2
    launched(variables, size=1)
    with pytest.raises(Error, match="at least 2 ranks, but Some MPI sees only this one"):
        find_link(None)
    launched(variables)
    with pytest.raises(Error, match=r"pip install .*mpi4py.*\n.*-workers 1"):
        find_link(None)
    assert find_link(1) is None
    assert "trains by itself" in capsys.readouterr().err


@pytest.mark.parametrize("variables", OF_UNKNOWN_SIZE)
def test_mpi_is_asked_where_the_launcher_gives_no_count(launched, variables):
    launched(variables, size=3)
    assert find_link(None).count == 3
    launched(variables, size=1)
    with pytest.warns(ModelWarning, match="sees no other rank"):
        assert find_link(None) is None
    launched(variables.replace("=0", "=1"), size=1)
    with pytest.raises(Error, match="sees only this one"):
        find_link(None)


@pytest.mark.parametrize("variables", SINGLE)
@pytest.mark.parametrize("count", [None, 1, 2])
def test_a_single_task_needs_no_mpi(launched, variables, count):
    launched(variables)
    assert find_link(count) is None


def test_tasks_without_mpi_are_independent(launched):
    launched(STEP)
    with pytest.warns(ModelWarning, match="2 tasks without MPI, so each trains by itself"):
        assert find_link(None) is None
    assert find_link(2) is None
    result = CliRunner().invoke(train.command, ["--solver", write(1, net=CLASSIFIER)[-1], "--workers", "1"])
    assert digest_in(result.stdout) == alone(1, CLASSIFIER)


@pytest.mark.skipif(sys.platform == "win32", reason="a rank has no PMI_FD there")
def test_a_ranks_child_does_not_take_another_file_for_the_launcher(launched):
    with open("results", "w") as file:
        for number in file.fileno(), 10**6:
            launched(f"{JOBS['Hydra']} PMI_FD={number}", size=2)
            with pytest.raises(Error, match="not its connection to the launcher"):
                find_link(None)


@each_job
def test_a_script_is_told_that_its_ranks_train_alone(launched, variables):
    path = write(1, net=CLASSIFIER)[-1]
    launched(variables)
    with pytest.warns(ModelWarning, match="trains by itself") as caught:
        caffe.SGDSolver(path)
    assert caught[0].filename == __file__
    caffe.set_solver_count(1)
    caffe.SGDSolver(path)

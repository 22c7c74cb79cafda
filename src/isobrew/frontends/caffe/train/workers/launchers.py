"""What the environment says of the launcher that started this process.

Launchers nest, and an inner one leaves the outer one's variables in place. So none of them overrules another: any sign
of a job of several ranks counts, and MPI has the last word on its size.
"""

import os
import warnings

from isobrew.errors import ModelWarning

# MPICH's Hydra and its kin, srun --mpi=pmi2 and Microsoft MPI; Open MPI; MVAPICH's mpirun_rsh.
SIZES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"
RANKS = "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID"


def _number(name: str, default: int = 0) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else default


def _tasks_in_step() -> int:
    """A batch script is no step, whatever its SLURM_NTASKS."""
    return _number("SLURM_STEP_NUM_TASKS")


def _srun_gave_no_size() -> bool:
    """Whether srun started an MPI job with --mpi=pmix or cray_shasta, whose ranks are the step's tasks."""
    return _tasks_in_step() > 0 and (
        os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.pmix.") or "PALS_RANKID" in os.environ
    )


def least_ranks() -> int:
    """The job has at least this many ranks. 1 without a launcher, and for srun's tasks if it offers them no MPI."""
    return max(
        1,
        *map(_number, SIZES),
        *(_number(name) + 1 for name in RANKS),
        _number("MPI_LOCALNRANKS"),  # Hydra's, on this host
        _tasks_in_step() if _srun_gave_no_size() else 0,
    )


def may_have_other_ranks() -> bool:
    """Some launchers, such as mpiexec -pmi-port, tell the job's size to MPI alone."""
    is_size_given = any(map(_number, SIZES)) or _srun_gave_no_size()
    return least_ranks() > 1 or "PMI_PORT" in os.environ or (not is_size_given and any(map(os.getenv, RANKS)))


def warn_of_separate_tasks() -> None:
    """A forgotten --mpi looks just like tasks that are meant to be independent."""
    if _tasks_in_step() > 1:
        warnings.warn(
            f"srun started {_tasks_in_step()} tasks without MPI, so each trains by itself. For one job, give srun"
            " --mpi=pmix or --mpi=pmi2; for independent tasks, -workers 1 silences this",
            ModelWarning,
            stacklevel=2,
        )

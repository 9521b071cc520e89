"""What the environment variables of mpiexec or srun say about the job, before MPI has started."""

import atexit
import os
import signal
import time

# In Slurm, mpiexec starts its helpers with srun, so Slurm's variables have the lowest priority.
# With -pmi-port, MPICH's mpiexec tells only how many processes are on this machine.
_PROCESSES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
SECONDS_TO_REPORT = 2.0


def _first_of(names: tuple[str, ...], default: int) -> int:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), default)


def launched_processes() -> int:
    return _first_of(_PROCESSES, 1)


def launched_by_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def end_other_machines_at_exit() -> None:
    """Exit by SIGTERM: before MPI has started, nothing else makes MPICH's mpiexec end the whole job."""
    if 0 < _first_of(("MPI_LOCALNRANKS",), 0) < launched_processes():
        atexit.register(signal.raise_signal, signal.SIGTERM)


def leave_unless_first_on_machine(status: int) -> None:
    """Exit silently on all but one rank per machine, so that an error before MPI starts is not repeated."""
    if launched_processes() > 1 and _first_of(_LOCAL_RANK, 0):
        time.sleep(SECONDS_TO_REPORT)  # let that rank print first: a launcher may end all ranks when one exits
        raise SystemExit(status)

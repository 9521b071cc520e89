"""What mpiexec or srun tells a process before MPI has started."""

import atexit
import os
import signal
import time

# In Slurm, mpiexec starts its helpers with srun, so Slurm's own variables count last.
# With -pmi-port, MPICH's mpiexec tells only how many processes are on this machine.
_PROCESSES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_NUM_TASKS")
_PLACE_ON_MACHINE = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
SECONDS_TO_BE_HEARD = 2.0


def _first_of(names: tuple[str, ...], default: int) -> int:
    return next((int(text) for name in names if (text := os.environ.get(name, "")).isdecimal()), default)


def launched_processes() -> int:
    return _first_of(_PROCESSES, 1)


def launched_by_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def end_other_machines_at_exit() -> None:
    """Before MPI has started, MPICH's mpiexec ends a job only for a rank that dies of a signal."""
    if 0 < _first_of(("MPI_LOCALNRANKS",), 0) < launched_processes():
        atexit.register(signal.raise_signal, signal.SIGTERM)


def leave_unless_first_on_machine(status: int) -> None:
    """For a fault that is found before the ranks can talk: one on each machine reports it."""
    if launched_processes() > 1 and _first_of(_PLACE_ON_MACHINE, 0):
        time.sleep(SECONDS_TO_BE_HEARD)  # a launcher may end all ranks when one fails
        raise SystemExit(status)

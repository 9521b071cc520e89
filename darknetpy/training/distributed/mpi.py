"""The MPI communicator, and how the ranks end together.

A rank that fails sends its error to rank 0 and waits. Rank 0 saves the run, prints the error and aborts the job.
Only raw buffers are sent, because mpi4py's lower-case methods would unpickle what they receive.
"""

import signal
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from platform import node
from traceback import format_exception
from typing import Any, NoReturn

import numpy as np

from darknetpy.errors import DarknetError, UnreadableError, log
from darknetpy.extras import needing
from darknetpy.signals import handling
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.distributed.environment import (
    end_other_machines_at_exit,
    launched_by_open_mpi,
    launched_processes,
    leave_unless_first_on_machine,
)
from darknetpy.training.interrupts import Interrupted

MAX_REPORT = 1 << 16  # bytes
FAILED, INTERRUPTED = 1, 130
ERROR_TYPES = (DarknetError, UnreadableError)  # indexed by the tag of an error report


class MpiRanks(Ranks):
    """Ranks over MPI. Only `_wait` blocks, and there rank 0 also listens for another rank's error report."""

    is_broken = False  # set after a failed run, which leaves MPI unusable in this process

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size
        self._sums: list[Any] = []
        self._arrays: list[np.ndarray] = []  # kept alive while MPI may use them, even after a failure
        self._report_text = bytearray(MAX_REPORT)
        self._report = self._world.Irecv(self._report_text, mpi.ANY_SOURCE) if self.is_root else mpi.Request()

    def gather_bytes(self, data: bytes) -> list[bytes]:
        lengths = np.full(self.size, len(data), np.int64)
        self._wait(self._world.Iallgather(self._mpi.IN_PLACE, lengths), lengths)
        own, everything = np.frombuffer(data, np.uint8), np.empty(lengths.sum(), np.uint8)
        self._wait(self._world.Iallgatherv(own, [everything, lengths.tolist()]), own, everything)
        return [part.tobytes() for part in np.split(everything, lengths.cumsum()[:-1])]

    def start_sum(self, array: np.ndarray) -> None:
        self._arrays.append(array)
        self._sums.append(self._world.Iallreduce(self._mpi.IN_PLACE, array))

    def advance_sums(self) -> None:
        self._mpi.Request.Testall(self._sums)

    def finish_sums(self) -> None:
        while self._sums:
            self._wait(self._sums.pop(0))

    def _wait(self, request: Any, *arrays: np.ndarray) -> None:
        self._arrays += arrays
        status = self._mpi.Status()
        if request and self._mpi.Request.Waitany([request, self._report], status) == 1:
            raise ERROR_TYPES[status.Get_tag()](self._report_text[: status.Get_count()].decode(errors="replace"))
        if not self._sums:
            self._arrays.clear()

    def report_and_wait(self, error: BaseException) -> NoReturn:
        """Send the error to rank 0 and wait for it to end the job, so that it is never killed in mid-save."""
        cause = str(error) if isinstance(error, DarknetError) else "".join(format_exception(error)).strip()
        report = f"rank {self.rank} on {node()}: {cause}".encode(errors="replace")[:MAX_REPORT]
        self._world.Send(report, 0, tag=int(isinstance(error, UnreadableError)))
        while True:
            time.sleep(0.01)
            self._world.Iprobe()  # MPI delivers a pending message only during an MPI call

    def close(self) -> None:
        self.barrier()
        if self.is_root:
            self._report.Cancel()
            self._report.Wait()
        self._world.Free()


def _load_mpi(processes: int) -> Any:
    try:
        with needing("mpi", f"training as {processes} processes"):
            import mpi4py

            mpi4py.rc(initialize=False, finalize=True)  # the library is checked before it starts
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DarknetError(
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]}); "
            f"load your cluster's MPI module, or run: pip install {'impi-rt' if sys.platform == 'win32' else 'mpich'}"
        ) from None
    return MPI


def _start_mpi(processes: int) -> Any:
    mpi = _load_mpi(processes)
    vendor = mpi.get_vendor()[0]
    if not mpi.Is_initialized():
        # Open MPI's mpiexec speaks only PMIx, and an MPICH that was built without it aborts as it starts.
        if launched_by_open_mpi() and vendor == "MPICH" and "pmix" not in mpi.Get_library_version().lower():
            raise DarknetError(
                "Open MPI's mpiexec started these processes, but mpi4py loads MPICH; "
                "start them with MPICH's mpiexec, or run: pip uninstall mpich"
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI")  # every rank would say it, and an error follows
            mpi.Init_thread()
    if mpi.COMM_WORLD.size < processes:
        raise DarknetError(
            f"{processes} processes were started, but {vendor} sees {mpi.COMM_WORLD.size}; "
            "start them with the mpiexec of that MPI, or give srun its --mpi option"
        )
    return mpi


@contextmanager
def _as_root(ranks: MpiRanks) -> Iterator[None]:
    from mpi4py.run import set_abort_status

    try:
        try:
            yield
        except Interrupted:  # all ranks raise this together, so they can close normally
            ranks.close()
            raise
        ranks.close()
    except Interrupted:
        raise
    except BaseException as error:
        MpiRanks.is_broken = True
        # The job is aborted as this process exits, which is after the error has been printed.
        set_abort_status(INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAILED)
        raise


@contextmanager
def _as_worker(ranks: MpiRanks) -> Iterator[None]:
    was_disabled, log.disabled = log.disabled, True
    with handling(signal.SIGINT, signal.SIG_IGN):
        try:
            yield
        except Interrupted:
            raise KeyboardInterrupt from None
        except BaseException as error:  # including sys.exit: closing now would mismatch the others' collectives
            ranks.report_and_wait(error)
        finally:
            ranks.close()
            log.disabled = was_disabled


@contextmanager
def joined() -> Iterator[Ranks]:
    """Yield the communicator of the ranks that mpiexec or srun started, or of this process alone."""
    if (processes := launched_processes()) == 1:
        yield Ranks()
        return
    if MpiRanks.is_broken:
        raise DarknetError("the other ranks are still in a run that failed, so this job cannot train again")
    try:
        # Python's handler cannot run while MPI waits for a rank that Ctrl-C has already ended.
        with handling(signal.SIGINT, signal.SIG_DFL):
            ranks = MpiRanks(_start_mpi(processes))
    except DarknetError:
        end_other_machines_at_exit()
        leave_unless_first_on_machine(FAILED)
        raise
    with _as_root(ranks) if ranks.is_root else _as_worker(ranks):
        yield ranks

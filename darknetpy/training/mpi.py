"""Ranks over MPI, and how they end together. Only buffers are sent: mpi4py's lower-case methods would unpickle."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from platform import node
from traceback import format_exception
from typing import Any, NoReturn

import numpy as np

from darknetpy.errors import DarknetError, log
from darknetpy.extras import needing
from darknetpy.training.environment import launched_processes, leave_unless_first_on_machine
from darknetpy.training.interrupts import Interrupted
from darknetpy.training.ranks import ALONE, Ranks

LONGEST_ALARM = 1 << 16  # bytes
FAILED, INTERRUPTED = 1, 130


class MpiRanks(Ranks):
    """Nothing blocks but `_wait`, where the leader also listens for another rank's failure."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size
        self._sums: list[Any] = []
        self._arrays: list[np.ndarray] = []  # that MPI may still use, even after a failure
        self._alarm_text = bytearray(LONGEST_ALARM)
        self._alarm = self._world.Irecv(self._alarm_text, mpi.ANY_SOURCE) if self.leads else mpi.Request()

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
        if request and self._mpi.Request.Waitany([request, self._alarm], status) == 1:
            raise DarknetError(self._alarm_text[: status.Get_count()].decode(errors="replace"))
        if not self._sums:
            self._arrays.clear()

    def report_and_wait(self, error: BaseException) -> NoReturn:
        """The leader prints the first report and then ends the job, so it is never stopped half way through a save."""
        cause = str(error) if isinstance(error, DarknetError) else "".join(format_exception(error)).strip()
        self._world.Send(f"rank {self.rank} on {node()}: {cause}".encode(errors="replace")[:LONGEST_ALARM], 0)
        while True:
            time.sleep(0.01)
            self._world.Iprobe()  # a message that is still on its way moves only inside a call

    def part(self) -> None:
        self.meet()
        if self.leads:
            self._alarm.Cancel()
            self._alarm.Wait()
        self._world.Free()


def _started_mpi(processes: int) -> Any:
    try:
        with needing("mpi", f"training as {processes} processes"):
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DarknetError(
            f"mpi4py cannot load an MPI library ({str(error).splitlines()[0]}); "
            "load your cluster's MPI module, or run: pip install mpich"
        ) from None
    if MPI.COMM_WORLD.size != processes:
        raise DarknetError(
            f"{processes} processes were started, but {MPI.get_vendor()[0]} sees {MPI.COMM_WORLD.size}; "
            "start them with the mpiexec of that MPI, or give srun its --mpi option"
        )
    return MPI


@contextmanager
def _leading(ranks: MpiRanks) -> Iterator[None]:
    from mpi4py.run import set_abort_status

    try:
        yield
        ranks.part()
    except Interrupted:  # which all ranks agreed on
        ranks.part()
        raise
    except BaseException as error:
        # The job is aborted as this process exits, which is after the error has been printed.
        set_abort_status(INTERRUPTED if isinstance(error, KeyboardInterrupt) else FAILED)
        raise


@contextmanager
def _following(ranks: MpiRanks) -> Iterator[None]:
    was_disabled, log.disabled = log.disabled, True
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    except Interrupted:
        raise KeyboardInterrupt from None
    except Exception as error:
        ranks.report_and_wait(error)
    finally:
        ranks.part()
        log.disabled = was_disabled
        signal.signal(signal.SIGINT, handler)


@contextmanager
def joined() -> Iterator[Ranks]:
    """The ranks that mpiexec or srun started, or else this process alone."""
    if (processes := launched_processes()) == 1:
        yield ALONE
        return
    try:
        ranks = MpiRanks(_started_mpi(processes))
    except DarknetError:
        leave_unless_first_on_machine(FAILED)
        raise
    with _leading(ranks) if ranks.leads else _following(ranks):
        yield ranks

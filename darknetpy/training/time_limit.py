"""`--minutes`: a run whose progress through its schedule is the share of its time that has passed."""

from collections.abc import Callable
from dataclasses import replace

from darknetpy.formats.run_record import RunRecord
from darknetpy.training.loop import Listener, Loop, Step
from darknetpy.training.optim.schedule import stretched


class TimeLimit(Listener):
    def __init__(self, record: RunRecord, seconds_to_finish: Callable[[], float]) -> None:
        self._record, self._seconds_to_finish = record, seconds_to_finish

    def on_start(self, loop: Loop) -> None:
        self._began, self._schedule = loop.elapsed, replace(loop.trainer.options, **self._record.recipe)

    def on_step(self, loop: Loop, step: Step) -> None:
        """Schedules count in steps, so set their total to make the share of steps done equal that of the time."""
        if step.is_tick:
            done, passed = loop.trainer.update - loop.first_update, loop.elapsed - self._began
            allowed = 60 * self._record.minutes - self._seconds_to_finish() - self._began
            total = loop.first_update + max(int(done * allowed / max(passed, 1e-6)), done)
            loop.sizes.updates = total = loop.ranks.broadcast(total)
            loop.trainer.reschedule(stretched(self._schedule, total, frozenset(self._record.kept)))

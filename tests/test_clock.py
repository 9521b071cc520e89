import time

import pytest

from darknetpy import clock


def test_overlapping_pauses_count_once_and_end_on_an_error(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    began = clock.now()
    with pytest.raises(OSError, match="cut"), clock.paused():
        seconds[0] += 10
        with clock.paused():
            seconds[0] += 10
        seconds[0] += 10
        assert clock.now() == began
        raise OSError("cut")
    seconds[0] += 2
    assert clock.now() - began == pytest.approx(2)

"""Downloads, from a local server."""

import contextvars
import io
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
from huggingface_hub import constants

from darknetpy.cli.progress import showing_progress
from darknetpy.errors import DarknetError
from darknetpy.zoo.download import fetch, find_cached
from darknetpy.zoo.progress import DOWNLOAD_BAR

BODY = bytes(range(256)) * 1000


def files_in(cache):
    return sorted(path.name for path in cache.iterdir() if path.name != ".lock")


def refusal(published, cache):
    """Return the error of a failed download, after checking that it says what to do and leaves nothing behind."""
    with pytest.raises(DarknetError) as error:
        fetch(published)
    assert str(error.value).endswith(f"\n  {published.url}\nand save it as\n  {cache / published.file}")
    assert files_in(cache) == []
    return str(error.value)


def test_a_file_is_downloaded_once(server, cache):
    published = server.publish(BODY)
    assert find_cached(published) is None
    assert fetch(published) == fetch(published) == find_cached(published) == cache / "yolov4-tiny.weights"
    assert fetch(published).read_bytes() == BODY
    assert (server.requests, files_in(cache)) == (["/file"], ["yolov4-tiny.weights"])


@pytest.mark.parametrize(
    ("fault", "value", "cause"),
    [
        ("body", BODY[::-1], "do not have the published SHA-256"),
        ("body", b"<html>Log in to use this network</html>", "do not have the published SHA-256"),
        ("body", BODY * 2, "more than the file's 256,000 bytes"),
        ("cuts", True, "the connection failed"),
        ("status", 404, "404 Not Found"),
    ],
    ids=["wrong checksum", "another page", "too long", "cut connection", "missing"],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, cache, monkeypatch, fault, value, cause):
    published = server.publish(BODY)
    with monkeypatch.context() as patch:
        patch.setattr(server, fault, value)
        assert cause in refusal(published, cache)
    assert fetch(published).read_bytes() == BODY


def test_without_a_network_the_message_says_where_to_put_the_file(server, cache, closed_port):
    published, start = replace(server.publish(BODY), url=f"http://127.0.0.1:{closed_port}/file"), time.monotonic()
    assert "the connection failed" in refusal(published, cache)
    assert time.monotonic() - start < 5
    (cache / published.file).write_bytes(BODY)
    assert fetch(published).read_bytes() == BODY


def test_offline_mode_makes_no_request(server, cache, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(server.publish(BODY), cache)
    assert not server.requests


def test_a_damaged_file_and_a_killed_download_are_cleared_away(server, cache, caplog):
    published = server.publish(BODY)
    fetch(published).write_bytes(BODY[::-1])
    (cache / ".0123.partial").write_bytes(BODY[:10])
    assert find_cached(published) is None
    assert fetch(published).read_bytes() == BODY
    assert "fails its checksum" in caplog.text and files_in(cache) == [published.file]


def test_a_cache_that_cannot_be_written_names_the_setting(server, cache):
    cache.parent.write_text("a file in the folder's place")
    with pytest.raises(DarknetError, match="set DARKNETPY_CACHE"):
        fetch(server.publish(BODY))


def test_on_a_terminal_the_download_bar_takes_the_place_of_an_open_one(server, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with showing_progress("step") as show:
        context = contextvars.copy_context()
        context.run(DOWNLOAD_BAR.set, showing_progress)
        context.run(fetch, server.publish(BODY))
        show(1, 2, "training")
    frames = re.findall(r"step|MB|yolov4-tiny.weights|training", terminal.getvalue())
    assert re.fullmatch(r"(step )+(MB )*(MB yolov4-tiny.weights )+(step )+(step training ?)+", " ".join(frames))
    assert sys.stderr is terminal


FETCH = """
import logging
from darknetpy.zoo.catalog import Published
from darknetpy.zoo.download import fetch
logging.basicConfig(level=logging.INFO, format="%(message)s")
print(fetch({!r}).stat().st_size)
"""


def test_two_processes_at_once_download_it_once(server, cache):
    command = [sys.executable, "-c", FETCH.format(server.publish(BODY))]
    settings = os.environ | {"DARKNETPY_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "0"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    server.may_finish.clear()
    with ExitStack() as stack:
        first, second = (stack.enter_context(subprocess.Popen(command, env=settings, **pipes)) for _ in range(2))
        stack.callback(server.may_finish.set)
        assert sorted(process.stderr.readline().split()[0] for process in (first, second)) == ["Downloading", "Waiting"]
        assert server.half_sent.wait(30) and not (cache / "yolov4-tiny.weights").exists()
        server.may_finish.set()
        assert [process.stdout.read() for process in (first, second)] == [f"{len(BODY)}\n"] * 2
    assert (server.requests, files_in(cache)) == (["/file"], ["yolov4-tiny.weights"])

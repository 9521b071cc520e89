"""Measure `detect` on video: its frame rate beside the bare net's, and its lag and memory on a live stream."""

import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from fractions import Fraction
from pathlib import Path
from statistics import median

import av
import click
import numpy as np
from PIL import Image

import darknetpy
from darknetpy.data.video import writing_video

WIDTH, HEIGHT, RATE = 1280, 720, 30
CYCLE = 150  # A lag of more than one cycle, five seconds, cannot be told from a shorter one.
File = click.Path(exists=True, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


def write_pan(photo: Path, path: Path, frames: int) -> None:
    """Write 720p H.264 that pans across a photo."""
    pixels = np.asarray(Image.open(photo).convert("RGB").resize((WIDTH + 2 * frames, HEIGHT + frames)))
    with writing_video(path, Fraction(RATE)) as writer:
        for number in range(frames):
            writer.add(pixels[number : number + HEIGHT, 2 * number : 2 * number + WIDTH], number / RATE)


def start_detect(*arguments: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "darknetpy", "detect", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


@main.command()
@click.argument("model", nargs=2, type=File, metavar="CFG WEIGHTS")
@click.argument("photo", type=File)
@click.option("--frames", default=200, show_default=True)
@click.option("--rounds", default=5, show_default=True)
def rate(model: tuple[Path, Path], photo: Path, frames: int, rounds: int) -> None:
    """Time `detect --json` from its first frame's line to its last, in turns with as many calls of `net.forward`."""
    net, ratios = darknetpy.load(*model), []
    x = np.random.default_rng(0).random((1, *net.model.input_shape), np.float32)
    net.forward(x)
    with tempfile.TemporaryDirectory() as folder:
        write_pan(photo, video := Path(folder, "pan.mp4"), frames)
        for _ in range(rounds):
            began = time.perf_counter()
            for _ in range(frames):
                net.forward(x)
            bare = frames / (time.perf_counter() - began)
            with start_detect(*model, video, "--json", Path(folder, "found.json")) as process:
                times = [time.perf_counter() for _ in process.stdout]
            whole = (len(times) - 1) / (times[-1] - times[0])
            ratios.append(whole / bare)
            click.echo(f"net.forward {bare:.1f}, detect --json {whole:.1f} frames a second: {ratios[-1]:.0%}")
    click.echo(f"median: {median(ratios):.0%}")


def serve(photo: Path, port: int, seconds: float, sent: dict[int, float]) -> None:
    """Send 720p motion JPEG to one client. Each frame's width gives away its number, and `sent` gets its time."""
    picture, parts = Image.open(photo).convert("RGB"), []
    for number in range(CYCLE):
        picture.resize((WIDTH + 2 * number, HEIGHT)).save(file := io.BytesIO(), "JPEG")
        head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
        parts.append(head + file.getvalue() + b"\r\n")
    with socket.create_server(("127.0.0.1", port)) as server, server.accept()[0] as client:
        client.recv(4096)
        client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n")
        began = time.monotonic()
        for number in range(int(seconds * RATE)):
            due = began + number / RATE  # A frame that the client holds up is late from this time on.
            time.sleep(max(due - time.monotonic(), 0))
            sent[WIDTH + 2 * (number % CYCLE)] = due
            client.sendall(parts[number % CYCLE])


@main.command()
@click.argument("model", nargs=2, type=File, metavar="CFG WEIGHTS")
@click.argument("photo", type=File)
@click.option("--minutes", default=5, show_default=True)
@click.option("--port", default=8554, show_default=True)
def live(model: tuple[Path, Path], photo: Path, minutes: int, port: int) -> None:
    """Follow and record a stream from this machine, whose server stops for five seconds half way."""
    sent: dict[int, float] = {}

    def serve_twice() -> None:
        for _ in range(2):
            serve(photo, port, 30 * minutes, sent)
            time.sleep(5)
        process.terminate()

    threading.Thread(target=serve_twice, daemon=True).start()
    time.sleep(5)  # The server encodes its frames first.
    with tempfile.TemporaryDirectory() as folder:
        with start_detect(*model, f"http://127.0.0.1:{port}", "--json-lines", "-", "--out", folder) as process:
            lags, began, total = [], time.monotonic(), 0
            for total, line in enumerate(process.stdout, 1):  # noqa: B007
                lags.append(time.monotonic() - sent[json.loads(line)["width"]])
                if time.monotonic() - began >= 30:
                    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
                    lag = f"lag {median(lags):.2f} s, at most {max(lags):.2f}"
                    click.echo(f"{len(lags)} frames, {lag}; {pages * os.sysconf('SC_PAGESIZE') / 1e6:.0f} MB")
                    lags, began = [], time.monotonic()
        with av.open(next(Path(folder).glob("*.mp4"))) as recording:
            click.echo(f"{total} results, and {recording.streams.video[0].frames} frames in the recording")


if __name__ == "__main__":
    main()

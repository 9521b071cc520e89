"""Runs under a real mpiexec."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import darknetpy
from darknetpy.training.launch import Launcher
from tests.training.tiny import BACKBONE, HEADS, NET, metrics

MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
ROOT = Path(__file__).parents[3]
PATIENCE = 300  # seconds; kernels may have to be compiled
SGD = NET.replace("adam=1\nlearning_rate=0.01", "learning_rate=0.002\nhue=0.1").replace("batch=4", "batch=12")
PROGRAM = """
import os, sys
from darknetpy.cli import main
from darknetpy.training.run.checkpoint import Checkpoints
Checkpoints._draw = lambda self, path: None
{}
main(sys.argv[1:])
"""


def command(*ranks):
    """Each rank is Python to run first, then the arguments of `train`."""
    parts = [[":", "-n", 1, sys.executable, "-c", PROGRAM.format(code), "train", *words] for code, *words in ranks]
    return [MPIEXEC, *[str(word) for part in parts for word in part][1:]]


def mpiexec(*ranks):
    return subprocess.run(command(*ranks), cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)


def write_net(tmp_path, head="yolo", batch_norm=False, name="net.cfg"):
    layers = BACKBONE.replace("batch_normalize=1", f"batch_normalize={int(batch_norm)}")
    (path := tmp_path / name).write_text(f"{SGD}subdivisions=6\n{layers}[dropout]\nprobability=0.2\n{HEADS[head]}")
    return path


def assert_same_run(run, alone):
    weights = [np.fromfile(folder / "last.weights", np.float32, offset=20) for folder in (run, alone)]
    np.testing.assert_allclose(*weights, rtol=0, atol=1e-4)
    rows = [
        [[float(row[key]) for key in ("update", "images", "loss")] for row in metrics(each)] for each in (run, alone)
    ]
    np.testing.assert_allclose(*rows, rtol=1e-3)
    scores = [list(map(float, list(metrics(folder)[-1].values())[-2:])) for folder in (run, alone)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    return scores[0]


@pytest.mark.parametrize(
    ("ranks", "head", "batch_norm", "subdivisions"), [(2, "yolo", False, 2), (3, "softmax", True, 6)]
)
def test_ranks_give_one_processs_run(tmp_path, boxes, folders, run, ranks, head, batch_norm, subdivisions):
    cfg, data = write_net(tmp_path, head, batch_norm), boxes if head == "yolo" else folders
    keys = {"net.subdivisions": subdivisions}
    alone = darknetpy.train(cfg, data, out=tmp_path / "alone", max_batches=20, seed=5, overrides=keys).path
    flags = "--max-batches", 20, "--seed", 5, "--set", f"net.subdivisions={subdivisions}", "--out", run
    done = mpiexec(*[("", cfg, data, *flags)] * ranks)
    assert done.returncode == 0, done.stderr
    assert assert_same_run(run, alone)[0] > 0
    assert darknetpy.load(run).model.options.thresh == darknetpy.load(alone).model.options.thresh
    assert done.stderr.count("darknetpy detect") == 1
    assert done.stderr.count("Finished 20 steps") == done.stderr.count(f"{ranks} ranks on 1 machine") == 1
    assert list(run.parent.iterdir()) == [run]


def test_a_killed_rank_ends_the_job_and_other_ranks_finish_it(tmp_path, boxes, run):
    cfg, die = write_net(tmp_path, batch_norm=True), f"""
from darknetpy.training import loop
step = loop.Loop._step
loop.Loop._step = lambda self: step(self) if self.trainer.update < 7 else (
    open({str(tmp_path / "died")!r}, "w").close(), os.kill(os.getpid(), 9)
)"""  # fmt: skip
    words = cfg, boxes, "--max-batches", 12, "--set", "net.snapshot=3", "--out", run
    assert mpiexec(("", *words), (die, *words)).returncode != 0
    assert time.time() - (tmp_path / "died").stat().st_mtime < 30
    assert 6 <= json.loads((run / "run.json").read_text())["update"] < 8
    done = mpiexec(*[("", "--resume", run)] * 3)
    assert done.returncode == 0, done.stderr
    assert_same_run(run, darknetpy.train(cfg, boxes, out=tmp_path / "alone", max_batches=12).path)


def test_rolling_statistics_are_one_processs_on_every_rank(tmp_path, boxes):
    cfg, save = write_net(tmp_path, batch_norm=True), f"""
from darknetpy.training.run.keeper import RunKeeper
def save_before_any_validation(self, loop, step):
    if loop.trainer.update == 3:
        loop.trainer.net.save({str(tmp_path)!r} + f"/{{loop.ranks.rank}}-of-{{loop.ranks.size}}.weights")
RunKeeper.on_step = save_before_any_validation"""  # fmt: skip
    for size in (1, 2):
        assert mpiexec(*[(save, cfg, boxes, "--out", tmp_path / f"run-{size}")] * size).returncode == 0
    alone, first, second = (
        np.fromfile(tmp_path / f"{name}.weights", np.float32, offset=20) for name in ("0-of-1", "0-of-2", "1-of-2")
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, alone, rtol=0, atol=1e-5)


def test_a_timed_run_follows_one_clock_and_ctrl_c_saves_it(tmp_path, boxes, run):
    words = write_net(tmp_path), boxes, "--minutes", 10, "--set", "net.snapshot=5", "--out", run
    fast_clock = "import time; now = time.perf_counter; time.perf_counter = lambda: 1000 * now()"
    with subprocess.Popen(
        command(("", *words), (fast_clock, *words)), cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as job:
        deadline = time.monotonic() + PATIENCE
        while not ((run / "metrics.csv").exists() and len(metrics(run)) >= 20):
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        job.send_signal(signal.SIGINT)
        printed = job.communicate(timeout=PATIENCE)[1]
    assert (job.returncode, printed.count("Stopped at step")) == (130, 1), printed
    assert f"Stopped at step {json.loads((run / 'run.json').read_text())['update']} " in printed


def test_an_error_in_one_rank_is_printed_once_and_the_run_goes_on_alone(tmp_path, boxes, run):
    fail = """
from darknetpy.errors import UnreadableError
from darknetpy.data.loader import Loader
take = Loader.__next__
def failing(self):
    if self._position > 60:
        raise UnreadableError("the disk has gone")
    return take(self)
Loader.__next__ = failing"""
    words = write_net(tmp_path), boxes, "--max-batches", 12, "--set", "net.snapshot=2", "--out", run
    done = mpiexec(("", *words), (fail, *words), (fail, *words))
    assert (done.returncode, done.stderr.count("the disk has gone")) == (1, 1), done.stderr
    assert "Error: rank " in done.stderr and "Traceback" not in done.stderr
    assert "Put the file back" in done.stderr
    Launcher().resume(run)
    assert len(metrics(run)) == 12


@pytest.mark.parametrize("what", ["cfgs", "images, labels", "settings"])
def test_ranks_that_differ_stop_before_the_first_step(tmp_path, boxes, run, what):
    cfg, other = write_net(tmp_path), shutil.copytree(boxes, tmp_path / "copy")
    (other / "train/0.txt").write_text("")
    theirs = {
        "cfgs": (write_net(tmp_path, batch_norm=True, name="b.cfg"), boxes),
        "settings": (cfg, boxes, "--seed", 1),
    }
    done = mpiexec(("", cfg, boxes, "--out", run), ("", *theirs.get(what, (cfg, other)), "--out", run))
    assert (done.returncode, done.stderr.count(f" different {what}")) == (1, 1), done.stderr
    assert not run.parent.exists()


@pytest.mark.parametrize(
    ("code", "flag", "status", "message"),
    [
        ("sys.modules['mpi4py'] = None", "--seed=1", 1, "needs the mpi extra"),
        ("os.environ['OMPI_COMM_WORLD_SIZE'] = '2'", "--seed=1", 1, "but mpi4py loads MPICH"),
        ("import mpi4py.MPI; os.environ.update(PMI_SIZE='5', MPI_LOCALNRANKS='5')", "--seed=1", 1, "MPICH sees 2"),
        ("", "--set=net.subdivisions=3", 1, "use 1 or 3 rank(s)"),
        ("", "--seed=x", 2, "Invalid value"),
    ],
)
def test_a_fault_of_all_ranks_is_printed_once(tmp_path, boxes, run, code, flag, status, message):
    done = mpiexec(*[(code, write_net(tmp_path), boxes, flag, "--out", run)] * 2)
    assert (done.returncode, done.stderr.count(message)) == (status, 1), done.stderr
    assert not run.parent.exists()


def script(code, *options):
    """Two ranks run it. A deadlock fails the test, and SIGTERM lets mpiexec take the ranks with it."""
    words = [
        MPIEXEC,
        *options,
        "-n",
        "2",
        sys.executable,
        "-c",
        f"import os, sys\nRANK = os.environ['PMI_RANK']\n{code}",
    ]
    with subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, text=True) as job:
        try:
            printed = job.communicate(timeout=60)[1]
        finally:
            job.terminate()
    return job.returncode, printed


JOINED = "from darknetpy.training.distributed.mpi import joined\n"


def test_a_machine_without_the_extra_ends_the_others():
    code = f"{JOINED}if RANK == '1': sys.modules['mpi4py'] = None\nwith joined(): pass"
    status, printed = script(code, "-launcher", "fork", "-hosts", "localhost,127.0.0.1")
    assert status != 0 and printed.count("needs the mpi extra") == 1, printed


def test_ctrl_c_ends_a_rank_that_waits_for_mpi_to_start():
    code = f"""{JOINED}
import subprocess
if RANK == '1': sys.exit(130)
subprocess.Popen(f'sleep 1; kill -INT {{os.getpid()}}', shell=True)
print('waiting', file=sys.stderr, flush=True)
with joined(): print('joined', file=sys.stderr)"""
    status, printed = script(code)
    assert status != 0 and "waiting" in printed and "joined\n" not in printed, printed


def test_a_script_that_goes_on_after_a_ranks_exit_is_stopped():
    code = f"""{JOINED}
from darknetpy import DarknetError
try:
    with joined() as ranks:
        ranks.barrier() if ranks.is_root else sys.exit(3)
except DarknetError as error:
    print(error, file=sys.stderr)
with joined(): pass"""
    status, printed = script(code)
    assert status == 1 and "SystemExit: 3" in printed and "cannot train again" in printed, printed


def test_each_rank_takes_a_simulated_gpu(tmp_path, boxes, run):
    simulate = """
from tests.backends.cuda.simulator import simulated
machine = (simulation := simulated(gpus=2)).__enter__()
import atexit; atexit.register(lambda: print({stream.device for stream in machine.driver.streams}))"""
    cfg = write_net(tmp_path, batch_norm=True)
    done = mpiexec(*[(simulate, cfg, boxes, "--max-batches", 3, "--device", "cuda", "--out", run)] * 2)
    assert done.stdout.count("{0}") == done.stdout.count("{1}") == 1, done.stderr
    assert_same_run(run, darknetpy.train(cfg, boxes, out=tmp_path / "alone", max_batches=3).path)

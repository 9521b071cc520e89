"""train --solver and info --plot."""

import logging
import random
import re

import pytest
from click.testing import CliRunner
from PIL import Image

import darknetpy
from darknetpy import DarknetError
from darknetpy.cli import main
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.training.optim.caffe_solver import apply_solver_file
from darknetpy.training.optim.schedule import check_schedule, learning_rate
from darknetpy.training.run import charts
from tests.training.tiny import NET, metrics, prepared, write_cfg

SOLVER = """# gamma: 7 is a comment
net: "train_test.prototxt"
type: "Nesterov"
base_lr: 0.01
momentum: 0.8
weight_decay: 5e-4
lr_policy: "multistep"
gamma: 0.5
stepvalue: 2
stepvalue: 4
max_iter: 6
display: 100
"""


@pytest.fixture
def solver(tmp_path):
    (path := tmp_path / "solver.prototxt").write_text(SOLVER)
    return path


@pytest.fixture
def options_of(tmp_path):
    def options_of(path):
        cfg = read_cfg(
            write_cfg(tmp_path, "softmax", NET + "burn_in=100\npolicy=steps\nsteps=1\nscales=9\nmomentum=.5\n")
        )
        apply_solver_file(cfg, path)
        options = build_model(cfg).options
        check_schedule(cfg, options)
        return options

    return options_of


def cli(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_a_run_follows_the_file_says_what_it_took_and_repeats_from_its_cfg(tmp_path, boxes, solver, run):
    said = cli("train", write_cfg(tmp_path), boxes, "--solver", solver, "--out", run).stderr
    assert [float(row["learning_rate"]) for row in metrics(run)] == [0.01, 0.01, 0.005, 0.005, 0.0025, 0.0025]
    for text in ("solver=nesterov", "decay=0.0005", "stepvalue=2,4", "[net]: adam\n", "do not apply: display, net\n"):
        assert text in said
    assert "Warning" not in said
    again = darknetpy.train(run / "model.cfg", boxes, out=tmp_path / "again").path
    assert (again / "last.weights").read_bytes() == (run / "last.weights").read_bytes()


def test_set_and_the_limit_win(tmp_path, boxes, solver):
    overrides = {"net.learning_rate": 0.5, "net.burn_in": 3}
    options = prepared(write_cfg(tmp_path), boxes, overrides, max_batches=60, solver=solver).model.options
    assert (options.learning_rate, options.burn_in, options.max_batches, options.stepvalue) == (0.5, 3, 60, (20, 40))
    options = prepared(write_cfg(tmp_path), boxes, {"net.policy": "sgdr"}, solver=solver).model.options
    assert (options.policy, options.lr_policy) == ("sgdr", "")


def test_where_the_file_is_silent_caffes_defaults_hold_and_not_the_cfgs(solver, options_of):
    solver.write_text('base_lr: 0.25 lr_policy: "inv" gamma: 0.1 max_iter: 9')
    options = options_of(solver)
    assert (options.solver, options.momentum, options.decay, options.power, options.adam) == ("sgd", 0, 0, 0, False)
    assert (learning_rate(options, 1), options.snapshot_format) == (0.25, "binaryproto")


@pytest.mark.parametrize("name", ["SGD", "NESTEROV", "ADAGRAD", "RMSPROP", "ADADELTA", "ADAM"])
def test_the_old_enum_names_the_solver(solver, options_of, name):
    solver.write_text(f'solver_type: {name} base_lr: 1 lr_policy: "fixed" snapshot_format: HDF5')
    assert (options_of(solver).solver, options_of(solver).snapshot_format) == (name.lower(), "hdf5")


def test_the_rarer_fields_and_a_windows_file(solver, options_of):
    extra = 'clip_gradients: 10\niter_size: 3\nregularization_type: "L1"\nsnapshot: 7\ndelta: 1e-6\nrms_decay: 0.5\n'
    solver.write_bytes(b"\xef\xbb\xbf" + (SOLVER + extra).replace("\n", "\r\n").encode())
    found = options_of(solver)
    assert (found.clip_gradients, found.iter_size, found.regularization_type) == (10, 3, "l1")
    assert (found.snapshot, found.delta, found.rms_decay) == (7, 1e-6, 0.5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Nesterov"', '"Lion"', ":3: unknown solver type"),
        ("display: 100", "solver_type: ADAM", ":12: type and solver_type"),
        ("base_lr: 0.01", "base_lr: -1", ":4: learning_rate must be at least 0"),
        ("base_lr: 0.01", "base_lr: nan", ":4: learning_rate must be a number"),
        ("base_lr", "base_rl", ":4: .*base_rl"),
        ('"multistep"', '"cosine"', ":7: unknown lr_policy"),
        ('lr_policy: "multistep"', "", ": there is no lr_policy"),
        ('"multistep"', '"step"', ":1: .*stepsize"),
        ("gamma: 0.5", "gamma: 2", ":8: .*without end"),
        ("display: 100", 'regularization_type: "L\\n3#"', ":12: unknown regularization_type"),
    ],
)
def test_a_fault_is_reported_at_the_solver_files_line(solver, options_of, old, new, message):
    solver.write_text(SOLVER.replace(old, new))
    with pytest.raises(DarknetError, match=f"solver.prototxt{message}"):
        options_of(solver)


def test_a_mangled_file_is_read_or_refused_in_its_own_name(solver, options_of):
    rng, refused = random.Random(0), 0
    for _ in range(150):
        at = rng.randrange(len(SOLVER))
        solver.write_text(SOLVER[:at] + rng.choice(["", "-", "9e99", '"', "{", "\n", "99999999999"]) + SOLVER[at + 1 :])
        try:
            assert 0 <= learning_rate(options_of(solver), 3) < 1e38
        except DarknetError as error:
            assert str(error).startswith(str(solver))
            refused += 1
    assert 30 < refused < 140


def test_every_real_solver_file_is_read(real, options_of, caplog):
    files = sorted((real / "caffe").rglob("*solver*.prototxt"))
    assert len(files) >= 22
    for file in files:
        stated = dict(re.findall(r'^(\w+): "?([^"\s]+)', file.read_text(), re.MULTILINE))
        options = options_of(file)
        assert (options.solver, options.lr_policy) == (stated.get("type", "sgd").lower(), stated["lr_policy"])
        found = learning_rate(options, 1), options.max_batches, options.decay, options.snapshot
        assert found == tuple(float(stated.get(key, 0)) for key in ("base_lr", "max_iter", "weight_decay", "snapshot"))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_plot_draws_the_solvers_rates_and_replaces_no_file_unasked(tmp_path, solver, monkeypatch):
    monkeypatch.chdir(tmp_path)
    drawn, draw = [], charts._draw_rate
    monkeypatch.setattr(charts, "_draw_rate", lambda axes, *curve: (drawn.append(curve), draw(axes, *curve)))
    cfg = write_cfg(tmp_path, "softmax")
    assert "learning-rate.png" in cli("info", cfg, "--plot").stderr
    assert "learning-rate-2.png" in cli("info", cfg, "--plot", "--solver", solver).stderr
    assert [rates.tolist() for _, rates in drawn] == [[0.01] * 6, [0.01, 0.01, 0.005, 0.005, 0.0025, 0.0025]]
    assert Image.open("learning-rate-2.png").size == (800, 400)
    assert cli("info", "--plot", cfg, cfg).exit_code == cli("info", cfg, "--solver", solver).exit_code == 2
    cfg = write_cfg(tmp_path, "softmax", NET.replace("max_batches=6", ""))
    assert "set max_batches" in cli("info", cfg, "--plot", "rate.png").stderr

"""Solver state in Caffe's two forms."""

import random
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest

import darknetpy
from darknetpy import DarknetError
from darknetpy.converters.caffe.importing import import_model
from darknetpy.formats.caffe.state import State, read_state, write_state
from darknetpy.formats.cfg import read_cfg
from darknetpy.network.model import build_model
from darknetpy.network.network import Network
from darknetpy.training.launch import Launcher
from darknetpy.training.optim.caffe_solver import apply_solver_file
from darknetpy.training.optim.caffe_state import history_slots, restore_caffe_state, save_caffe_state
from darknetpy.training.request import TrainRequest
from tests.training.tiny import NET, metrics, write_cfg

FILES = {"binaryproto": "last.solverstate", "hdf5": "last.solverstate.h5"}
CIFAR_SIZES = [2400, 32, 25600, 32, 51200, 64, 65536, 64, 640, 10]
CAFFE_NET = NET.replace("adam=1", "lr_policy=multistep\nstepvalue=2,5\ngamma=0.5")


def go_on(cfg, data, weights, state, out, limit=None, solver=None, overrides=None):
    settings = {"weights": weights, "solver": solver, "solver_state": state, "out": out, "seed": 0, "dialect": None}
    return Launcher().start(TrainRequest(data, cfg, overrides=overrides or {}, **(limit or {}), **settings))


@pytest.fixture
def halfway(tmp_path, boxes, after_update):
    def stop(solver="sgd", form="binaryproto"):
        cfg = write_cfg(tmp_path, net=f"{CAFFE_NET}solver={solver}\nsnapshot_format={form}\n")
        after_update(3, lambda trainer: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            darknetpy.train(cfg, boxes, out=tmp_path / "half")
        return cfg, boxes, tmp_path / "half/last.weights", tmp_path / "half" / FILES[form]

    return stop


@pytest.mark.parametrize(
    ("name", "iteration", "sizes"),
    [
        ("lenet-v1/lenet_iter_10000.solverstate", 10000, [500, 20, 25000, 50, 400000, 500, 5000, 10]),
        ("cifar10-quick-v1/cifar10_quick_iter_4000.solverstate", 4000, CIFAR_SIZES),
        ("cifar10-quick-h5/cifar10_quick_iter_5000.solverstate.h5", 5000, CIFAR_SIZES),
    ],
)
@pytest.mark.parametrize("forms", [("hdf5", "binaryproto"), ("binaryproto", "hdf5")])
def test_real_states_survive_a_trip_through_both_forms(real, tmp_path, name, iteration, sizes, forms):
    state = first = read_state(real / "caffe" / name)
    assert (first.iteration, [blob.size for blob in first.history]) == (iteration, sizes)
    assert f"iter_{iteration}.caffemodel" in first.learned_net
    assert all(blob.any() for blob in first.history)
    for form in forms:
        write_state(tmp_path / form, state, form)
        state = read_state(tmp_path / form)
    assert (state.iteration, state.current_step, state.learned_net) == (
        iteration,
        first.current_step,
        first.learned_net,
    )
    assert [(b.shape, b.tobytes()) for b in state.history] == [(b.shape, b.tobytes()) for b in first.history]


def test_our_files_are_laid_out_as_caffes(real, tmp_path):
    def outline(path):
        with h5py.File(path) as file:
            names = ["iter", "current_step", "learned_net", *(f"history/{n}" for n in file["history"])]
            return sorted(file), [(name, file[name].dtype, file[name].shape) for name in names]

    original = real / "caffe/cifar10-quick-h5/cifar10_quick_iter_5000.solverstate.h5"
    write_state(tmp_path / "ours", read_state(original), "hdf5")
    assert outline(tmp_path / "ours") == outline(original)
    write_state(tmp_path / "ours", State(300, 2, [np.float32([1])], "a"), "binaryproto")
    assert (tmp_path / "ours").read_bytes().hex(" ") == "08 ac 02 12 01 61 1a 0b 2a 04 00 00 80 3f 3a 03 0a 01 01 20 02"


@pytest.mark.parametrize(
    ("solver", "form"), [("sgd", "hdf5"), ("adagrad", "hdf5"), ("adadelta", "binaryproto"), ("adam", "binaryproto")]
)
def test_going_on_from_a_state_ends_like_resuming(halfway, tmp_path, solver, form):
    cfg, data, weights, file = halfway(solver, form)
    state = read_state(file)
    assert (state.iteration, state.current_step) == (3, 1)
    assert [blob.shape for blob in state.history[:6]] == [(8, 3, 3, 3), (8,), (8,), (1,), (8,), (8,)]
    run = go_on(cfg, data, weights, file, tmp_path / "on").path
    Launcher().resume(weights.parent)
    assert [row["update"] for row in metrics(run)] == ["4", "5", "6"]
    assert (run / "last.weights").read_bytes() == weights.read_bytes()
    assert read_state(file).iteration == 6


@pytest.mark.parametrize(("limit", "end"), [({"max_batches": 8}, 8), ({"epochs": 1}, 9)])
def test_a_limit_moves_the_end_and_leaves_a_states_schedule_alone(halfway, tmp_path, limit, end):
    run = go_on(*halfway(), tmp_path / "on", limit)
    assert (run.updates, darknetpy.load(run).model.options.stepvalue) == (end, (2, 5))


def test_a_state_that_does_not_fit_is_refused_before_a_folder_is_made(halfway, tmp_path):
    cfg, data, weights, file = halfway()
    out, state = tmp_path / "on", read_state(file)
    faults = {
        "give --max-batches above 3": lambda: go_on(cfg, data, weights, file, out, {"max_batches": 3}),
        "give the matching --weights": lambda: go_on(cfg, data, None, file, out),
        "20 history blobs.*needs 40": lambda: go_on(cfg, data, weights, file, out, overrides={"net.solver": "adam"}),
        "a weights file, not a Caffe solver state": lambda: go_on(cfg, data, weights, weights, out),
    }
    for message, start in faults.items():
        with pytest.raises(DarknetError, match=message):
            start()
    for blob, message in ((np.ones((3, 8, 3, 3)), r"shape \(3, 8, 3, 3\)"), (state.history[0] * np.nan, "NaN")):
        write_state(file, State(3, 1, [blob, *state.history[1:]]), "hdf5")
        with pytest.raises(DarknetError, match=f"weights of layer 0, has {message}"):
            go_on(cfg, data, weights, file, out)
    assert not out.exists()


def test_an_imported_sections_comment_gives_the_order_the_colours_and_the_transpose(tmp_path):
    (cfg := tmp_path / "net.cfg").write_text(
        "[net]\nwidth=1\nheight=1\nchannels=3\nsolver=sgd\nsnapshot_format=hdf5\n"
        "[convolutional]\nfilters=2\nbatch_normalize=1\n# caffe blobs: weights.bgr - - - - scales biases\n"
        "[connected]\noutput=2\n# caffe blobs: weights.T\n[softmax]\n"
    )
    trainer = darknetpy.Trainer(darknetpy.load(cfg, device="reference"))
    shapes = [(2, 3, 1, 1), (2,), (2,), (2,), (1,), (2,), (2,), (2, 2)]
    history = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes]
    restore_caffe_state(cfg, State(5, 0, history), trainer)
    first, *_, last = (slot.param for slot in history_slots(trainer.net.model))
    assert trainer.net.store.read(first, "momentum").ravel().tolist() == [2, 1, 0, 5, 4, 3]
    assert trainer.net.store.read(last, "momentum").tolist() == [[0, 2], [1, 3]]
    save_caffe_state(tmp_path / "state", trainer)
    written = read_state(tmp_path / "state").history
    assert [blob.shape for blob in written] == shapes
    assert all(np.array_equal(written[n], history[n]) for n in (0, 5, 6, 7))


def test_caffes_lenet_trains_on_from_its_own_solver_and_state(real, tmp_path):
    source, mnist = real / "caffe/lenet-v1", real / "mnist"
    import_model(source / "lenet_train_test.prototxt", source / "lenet_iter_10000.caffemodel", tmp_path)
    cfg, weights, state = tmp_path / "model.cfg", tmp_path / "model.weights", source / "lenet_iter_10000.solverstate"
    run = go_on(cfg, mnist, weights, state, tmp_path / "run", {"max_batches": 10_050}, source / "lenet_solver.prototxt")
    first = metrics(run.path)[0]
    assert (first["update"], float(first["learning_rate"])) == ("10001", pytest.approx(0.01 * 2**-0.75, rel=1e-5))
    assert run.best_score > 0.988
    assert read_state(run.path / "last.solverstate").iteration == 10_050


@pytest.mark.parametrize(
    ("folder", "stem", "suffix"), [("cifar10-quick-v1", "iter_4000", ""), ("cifar10-quick-h5", "iter_5000", ".h5")]
)
def test_a_real_state_enters_its_imported_net_and_leaves_it_unchanged(real, tmp_path, folder, stem, suffix):
    source = real / "caffe" / folder
    caffemodel, file = (source / f"cifar10_quick_{stem}.{kind}{suffix}" for kind in ("caffemodel", "solverstate"))
    import_model(source / "cifar10_quick.prototxt", caffemodel, tmp_path, bgr=True)
    cfg = read_cfg(tmp_path / "model.cfg")
    apply_solver_file(cfg, source / "cifar10_quick_solver_lr1.prototxt")
    trainer, state = darknetpy.Trainer(Network(build_model(cfg))), read_state(file)
    restore_caffe_state(file, state, trainer)
    save_caffe_state(tmp_path / "state", trainer)
    written = read_state(tmp_path / "state")
    assert written.iteration == state.iteration
    assert [blob.tobytes() for blob in written.history] == [blob.tobytes() for blob in state.history]


@pytest.mark.parametrize("form", FILES)
def test_a_cut_or_mangled_state_is_read_or_refused(tmp_path, form):
    rng, path, refused = random.Random(0), tmp_path / "state", 0
    write_state(path, State(7, 0, [np.ones((2, 3), np.float32)] * 12, "net.caffemodel"), form)
    whole = path.read_bytes()
    for _ in range(100):
        at = rng.randrange(len(whole))
        path.write_bytes(whole[:at] + rng.choice([b"", rng.randbytes(1) + whole[at + 1 :]]))
        try:
            assert all(blob.dtype == np.float32 for blob in read_state(path).history)
        except DarknetError as error:
            assert str(error).startswith(str(path))
            refused += 1
    assert refused > 30


WITHOUT_THE_EXTRA = """
import signal, sys
sys.modules.update(dict.fromkeys(["google", "google.protobuf", "h5py"]))
from darknetpy.cli import main
from darknetpy.training.trainer import Trainer

learn = Trainer.learn
Trainer.learn = lambda self, x: (learn(self, x), self.update == 3 and signal.raise_signal(signal.SIGINT))[0]
start = ["train", *sys.argv[1:], "--device", "reference", "--out"]
for words in (
    [*start, "run", "--set", "net.solver=nesterov"],
    ["train", "--resume", "run"],
    [*start, "a", "--set", "net.snapshot_format=hdf5"],
    [*start, "b", "--set", "net.snapshot_format=binaryproto"],
    [*start, "c", "--solver", "solver.prototxt"],
):
    print(main(words, standalone_mode=False))
"""


def test_the_default_install_trains_and_resumes_and_names_the_extra_for_the_rest(tmp_path, boxes):
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA, write_cfg(tmp_path), boxes]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["130", "None", "1", "1", "1"]
    assert result.stderr.count("needs the caffe extra") == 3
    assert len(metrics(tmp_path / "run")) == 6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "tiny.cfg"]

"""Choosing a GPU, its memory, its copies and its arithmetic. The operations are in the tables of all back ends."""

import ctypes
import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import darknetpy
from darknetpy import DarknetError
from darknetpy.backends.cuda import api, transfers
from darknetpy.backends.cuda.api import Constant
from darknetpy.backends.cuda.gpu import open_gpu
from darknetpy.backends.cuda.lowering import conv
from darknetpy.backends.cuda.store import CudaStore
from darknetpy.backends.reference.store import ReferenceStore
from darknetpy.cli import main
from darknetpy.graph.ops import Concat, Dense, GlobalAverage, Upsample
from darknetpy.training.launch import Launcher
from tests.backends import judging
from tests.backends.cuda.simulator import simulated
from tests.backends.judging import Builder
from tests.training.tiny import NET, last_net, metrics, write_cfg, write_squares

BOX = [[0, 0.5, 0.5, 0.3, 0.4]]


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("boxes"), classifier=False)


@pytest.fixture
def hardware(request):
    if not request.config.getoption("gpu"):
        pytest.skip("needs an NVIDIA GPU: run make test-gpu")


def refusal(tmp_path, boxes, device="cuda"):
    done = CliRunner().invoke(main, ["train", str(write_cfg(tmp_path)), str(boxes), "--device", device])
    *notes, error = done.stderr.splitlines()
    assert done.exit_code == 1 and all(": read with " in note for note in notes), done.stderr
    return error + "\n"


@pytest.mark.parametrize(
    ("settings", "device", "message"),
    [
        ({"gpus": 0}, "cuda", "the driver finds no GPU"),
        ({"gpus": 2}, "cuda:2", "no such GPU, only 2; choose cuda:0 to cuda:1"),
        ({"memory": 0}, "cuda", "cuda:0: its memory is already full"),
        ({"version": 12080}, "cuda", "driver runs CUDA 12, and the installed libraries need 13"),
    ],
)
def test_an_unusable_gpu_is_refused_with_the_reason(tmp_path, boxes, settings, device, message):
    with simulated(**settings):
        assert message in refusal(tmp_path, boxes, device)


def test_a_missing_extra_and_a_missing_driver_are_told_apart(tmp_path, boxes, monkeypatch):
    def nothing_to_load(name):
        raise OSError(name)

    api.library.cache_clear()
    monkeypatch.setattr(ctypes, "CDLL", nothing_to_load)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    assert "needs the cuda extra" in refusal(tmp_path, boxes)
    monkeypatch.setitem(
        sys.modules, "cuda.pathfinder", SimpleNamespace(DynamicLibNotFoundError=0, load_nvidia_dynamic_lib=0)
    )
    assert "no NVIDIA driver is installed" in refusal(tmp_path, boxes)


def test_a_library_that_cannot_be_loaded_is_named(monkeypatch):
    def fail(name):
        raise RuntimeError("file too short")

    finder = SimpleNamespace(DynamicLibNotFoundError=LookupError, load_nvidia_dynamic_lib=fail)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", finder)
    with pytest.raises(DarknetError, match=r"cannot load cudnn \(file too short\)"):
        api.open_binary("cudnn")


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cuda:1.0", "cuda0", 0])
def test_other_names_are_refused(device):
    with pytest.raises(DarknetError, match="unknown device"):
        darknetpy.load("lenet5", device=device)
    assert CliRunner().invoke(main, ["train", "a", "b", "--device", str(device)]).exit_code == 2


def test_nets_on_two_gpus_keep_to_their_own_and_free_their_memory(tmp_path):
    x = np.random.default_rng(0).random((4, 3, 32, 32), np.float32)
    with simulated(gpus=2) as machine:
        nets = [darknetpy.load(write_cfg(tmp_path), device=f"cuda:{index}") for index in (0, 1)]
        np.testing.assert_array_equal(*(net.forward(x) for net in nets))
        assert {device for device, _ in machine.driver.on_device.values()} == {0, 1}
        del nets
        gc.collect()
        assert not (machine.driver.on_device or machine.driver.pinned or machine.driver.contexts)


@pytest.mark.parametrize("head", ["yolo", "region", "detection", "softmax"])
def test_a_warm_step_moves_only_images_and_heads_and_those_through_pinned_memory(tmp_path, head):
    with simulated() as machine:
        net = darknetpy.load(write_cfg(tmp_path, head), device="cuda")
        trainer, x = darknetpy.Trainer(net), np.ones((4, 3, 32, 32), np.float32)
        for _ in range(2):
            machine.driver.copies.clear()
            held = set(machine.driver.on_device)
            trainer.step(x, [1 if head == "softmax" else BOX] * 4)
        outputs = 4 * net.model.shapes[-1].size
        heads = [("down", outputs, True), ("up", outputs, True)]
        truth_and_cost = [("up", 2 * 5 + 4 * (5 + 2), True), ("down", 1, True)]
        assert machine.driver.copies == [("up", x.size, True), *(truth_and_cost if head == "yolo" else heads)]
        assert machine.driver.replays >= 2
        assert set(machine.driver.on_device) <= held


@pytest.mark.parametrize("fast_device", ["cuda"], indirect=True)
def test_a_large_batch_is_uploaded_in_chunks(tmp_path, fast_device, monkeypatch):
    x = np.random.default_rng(0).random((7, 3, 32, 32), np.float32)
    whole = darknetpy.load(write_cfg(tmp_path), device=fast_device).forward(x)
    monkeypatch.setattr(transfers, "CHUNK_BYTES", x.nbytes // 3)
    np.testing.assert_array_equal(darknetpy.load(write_cfg(tmp_path), device=fast_device).forward(x), whole)


def test_memory_that_is_dropped_during_a_capture_is_freed_after_it():
    with simulated() as machine, (gpu := open_gpu(0)).current():
        held = [gpu.zeros(8)]
        replay = gpu.captured([held.clear])
        assert len(machine.driver.on_device) == 1
        with gpu.current():
            replay()
            assert not machine.driver.on_device


@pytest.mark.parametrize("eager", [(), (0,), (1,), (2,), (0, 1), (1, 2)])
def test_no_order_of_the_streams_changes_a_result(eager):
    """Most outputs are never read, so nothing but our own events keeps a pass from overtaking the one before."""
    b = Builder(2, (3, 5, 4), training=True)
    b.graph.input_gradient = False
    first = b.bias(b.conv(b.x, 4))
    b.graph.outputs = [first, b.conv(b.activate(first, "tanh"), 2)]

    def run(store):
        rng, program = np.random.default_rng(0), store.compile(b.graph)
        for param in b.graph.params():
            store.write(param, param.init(rng, param.shape).astype(np.float32))
        for _ in range(4):
            program.forward(rng.standard_normal((2, 3, 5, 4), np.float32))
            program.backward({y: rng.standard_normal((2, *y.shape), np.float32) for y in b.graph.outputs})
        gradients = [store.read(param, "gradients") for param in b.graph.params()]
        return np.concatenate([part.ravel() for part in (*gradients, *map(program.output, b.graph.outputs))])

    with simulated(eager=eager):
        np.testing.assert_allclose(run(CudaStore(b.graph)), run(ReferenceStore(b.graph)), atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "precision", "uses_tensor_cores"), [("", "float32", False), ("", "mixed", True), ("1", "float32", True)]
)
def test_tf32_is_used_only_on_request(monkeypatch, setting, precision, uses_tensor_cores):
    monkeypatch.setenv("DARKNETPY_TF32", setting)
    b = Builder(2, (3, 6, 7), training=True)
    b.graph.precision, b.graph.outputs = precision, [b(Dense(2), b.conv(b.x, 4), params=[b.param((2, 168))])]
    with simulated() as machine:
        judging.run(CudaStore(b.graph), b.graph, seed=0)
    strict = Constant.CUBLAS_DEFAULT_MATH, Constant.CUDNN_FMA_MATH
    tf32 = Constant.CUBLAS_TF32_TENSOR_OP_MATH, Constant.CUDNN_DEFAULT_MATH
    assert (*machine.cublas.modes, *machine.cudnn.modes) == (tf32 if uses_tensor_cores else strict)


@pytest.mark.parametrize("factor", [1.05, np.nan])
@pytest.mark.parametrize("library", ["cudnn", "cublas"])
def test_a_gpu_that_computes_wrongly_is_refused_at_first_use(tmp_path, boxes, library, factor):
    with simulated() as machine:
        faulty = getattr(machine, library)
        add = faulty.add
        faulty.add = lambda *arguments: add(*arguments[:-1], lambda: arguments[-1]() * factor)
        message = refusal(tmp_path, boxes)
    assert "a test step in float32 precision" in message and "use --device cpu" in message


def test_the_cudnn_of_a_package_is_found_where_pathfinder_does_not_know_it(tmp_path, monkeypatch):
    def unknown(name):
        raise LookupError(name)

    def load(path):
        if not path.startswith(str(tmp_path / "nvidia/cudnn")):
            raise OSError(path)
        return "the package's"

    finder = SimpleNamespace(DynamicLibNotFoundError=LookupError, load_nvidia_dynamic_lib=unknown)
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", finder)
    monkeypatch.setattr(ctypes, "CDLL", load)
    with pytest.raises(api.MissingLibraryError, match="cuda12"):
        api.open_binary("cudnn")
    monkeypatch.syspath_prepend(tmp_path)
    assert api.open_binary("cudnn") == "the package's"


def test_without_cudnn_there_is_a_warning_and_the_same_result(tmp_path, caplog):
    x = np.random.default_rng(0).random((2, 3, 32, 32))
    with simulated(with_cudnn=False):
        y = darknetpy.load(write_cfg(tmp_path), device="cuda").forward(x)
    np.testing.assert_allclose(y, darknetpy.load(write_cfg(tmp_path)).forward(x), atol=1e-4, rtol=1e-4)
    assert caplog.text.count("cuDNN is not installed") == 1


@pytest.mark.parametrize("refusal", [0, Constant.CUDNN_STATUS_NOT_SUPPORTED, Constant.CUDNN_STATUS_NOT_SUPPORTED + 10])
def test_5x5_filters_avoid_winograd_and_what_cudnn_refuses_goes_to_cublas(refusal, caplog):
    b = Builder(2, (3, 6, 7), training=True)
    b.graph.outputs = [b.conv(b.x, 4, (5, 5))]
    with simulated() as machine:
        machine.cudnn.refusal = refusal
        results = judging.run(CudaStore(b.graph), b.graph, seed=0)
    assert caplog.text.count("5x5 convolution with 4 filters") == bool(refusal)
    for name, wanted in judging.run(ReferenceStore(b.graph), b.graph, seed=0).items():
        np.testing.assert_allclose(results[name], wanted, atol=1e-4)


@pytest.mark.parametrize("check", ["cuda"], indirect=True)
@pytest.mark.parametrize("size", [(1, 1), (2, 3)])
def test_a_batch_that_exceeds_the_workspace_is_multiplied_in_parts(check, size, monkeypatch):
    monkeypatch.setattr(conv, "MAX_WORKSPACE_BYTES", 100 if size == (1, 1) else 16_000)
    check(lambda b, x: [b.conv(x, 4, size), b.conv(x, 2, size)], 5, (3, 9, 11))


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (Constant.CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, "not enough memory for 1 images"),
        (5000, "Algorithm_v7 failed with status 5000"),
    ],
)
def test_cudnns_lack_of_memory_is_told_from_its_other_failures(tmp_path, status, message):
    with simulated() as machine, pytest.raises(DarknetError, match=message):
        net = darknetpy.load(write_cfg(tmp_path), device="cuda")
        machine.cudnn.refusal = status
        net.forward(np.ones((1, 3, 32, 32)))


def test_a_tensor_beyond_32_bit_offsets_is_refused_however_large_the_gpu():
    """Each half is small enough for a launch."""
    b = Builder(1, (1, 1, 1), training=False)
    half = b(Upsample(1 << 15, 1.0), b.x)
    b.graph.outputs = [b(GlobalAverage(), b(Concat(), half, half))]
    with simulated(), pytest.raises(MemoryError, match="one tensor would hold 2147483648 values"):
        CudaStore(b.graph).compile(b.graph)


def test_a_small_gpu_gets_more_subdivisions_or_stops_before_the_first_step(tmp_path, boxes, caplog):
    caplog.set_level("INFO")
    cfg, keys = write_cfg(tmp_path, net=NET.replace("batch=4", "batch=64")), {"max_batches": 1, "device": "cuda"}
    with simulated(memory=4 << 20):
        run = darknetpy.train(cfg, boxes, out=tmp_path / "fitted", **keys)
        assert "subdivisions=2 (to fit in 4.2 MB" in caplog.text
    assert last_net(run.path).seen == 64
    with simulated(memory=4 << 20), pytest.raises(DarknetError, match="not enough memory for 64 images; raise subdiv"):
        darknetpy.train(cfg, boxes, out=tmp_path / "kept", overrides={"net.subdivisions": 1}, **keys)
    assert "Training for" not in caplog.text.split("Best:")[1]
    assert not (tmp_path / "kept").exists()


@pytest.mark.parametrize("fast_device", ["cuda"], indirect=True)
def test_a_run_moves_between_devices(tmp_path, boxes, monkeypatch, fast_device):
    cfg, learn = write_cfg(tmp_path, net=NET.replace("adam=1", "learning_rate=0.001")), darknetpy.Trainer.learn
    unbroken = darknetpy.train(cfg, boxes, out=tmp_path / "unbroken").path

    def stop_at_even_updates(trainer, mini_batches):
        loss = learn(trainer, mini_batches)
        if trainer.update in (2, 4):
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(darknetpy.Trainer, "learn", stop_at_even_updates)
    with pytest.raises(KeyboardInterrupt):
        darknetpy.train(cfg, boxes, out=(run := tmp_path / "moved"))
    with pytest.raises(KeyboardInterrupt):
        Launcher(fast_device).resume(run)
    Launcher("cpu").resume(run)
    weights = [np.fromfile(folder / "last.weights", np.float32, offset=20) for folder in (run, unbroken)]
    np.testing.assert_allclose(*weights, atol=1e-4)
    assert metrics(run)[-1]["update"] == "6"


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("mixed", 5e-2)])
def test_a_full_sized_net_on_hardware(hardware, precision, tolerance):
    x = np.random.default_rng(0).random((8, 3, 416, 416), np.float32)
    losses = []
    for settings in [{"device": "cuda", "precision": precision}] * 2 + [{"precision": "float32"}]:
        trainer = darknetpy.Trainer(darknetpy.load("cfg/yolov4-tiny.cfg", **settings))
        losses.append([trainer.step(x, [BOX] * 8) for _ in range(3)])
    assert losses[0] == losses[1]
    np.testing.assert_allclose(*losses[1:], rtol=tolerance)

"""A net among threads, copies, processes and OpenCV's arrays."""

import copy
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import darknetpy
from darknetpy import DarknetError, Trainer
from darknetpy.backends.cuda.api import CudaError
from darknetpy.backends.cuda.gpu import open_gpu
from darknetpy.formats.atomic import WriteError
from darknetpy.inference.load import Net
from darknetpy.jit import native
from darknetpy.training.launch import Run
from tests.backends.cuda.simulator import simulated
from tests.nets import cfg_text, inputs_for, model_of, randomize
from tests.training.tiny import write_squares

NET = "width=16 height=16 channels=3 batch=2 adam=1 ema_alpha=0.5 max_batches=12"
BODY = "conv filters=8 size=3 stride=4 pad=1 batch_normalize=1 activation=leaky"
DETECTOR = (BODY, "conv filters=8 activation=linear", "yolo classes=3 num=1 anchors=4,4")
CLASSIFIER = (BODY, "dropout", "connected output=3 activation=linear", "softmax")
IMAGES = list(np.random.default_rng(0).integers(0, 256, (4, 20, 24, 3), np.uint8))


def make(layers, device="cpu", threads=2, seed=0):
    net = Net(model_of(*layers, net=NET), names=("red", "green", "blue"), device=device, threads=threads)
    randomize(net.model, net.store, seed)
    return net


def saved(net, path):
    net.save(path)
    return path.read_bytes()


def repickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def in_threads():
    def run(calls):
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda call: call(), calls))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield run
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_that_share_nets_get_their_own_answers(device, threads, in_threads):
    detector, classifier = make(DETECTOR, device, threads), make(CLASSIFIER, device, threads)
    calls = [lambda image=image: detector.detect(image, thresh=0.01) for image in IMAGES]
    calls += [lambda image=image: classifier.classify(image) for image in IMAGES]
    # These are more batch sizes than a net keeps programs for.
    calls += [lambda n=n: detector.forward(inputs_for(detector.model, n)).tobytes() for n in range(2, 7)]
    expected = [call() for call in calls]
    assert len(set(map(str, expected))) == len(calls)
    assert in_threads(calls * 5) == expected * 5


def test_threads_score_a_dataset_as_one_does(tmp_path, in_threads):
    net, dataset = make(DETECTOR), write_squares(tmp_path, classifier=False)
    net.names = ()
    scores = [darknetpy.evaluate(net, dataset, split) for split in ("train", "valid")]
    found = in_threads(
        [lambda split=split: darknetpy.evaluate(net, dataset, split) for split in ("train", "valid") * 2]
    )
    assert [repickled(score).as_json() for score in found] == [score.as_json() for score in scores * 2]


def test_other_threads_see_only_whole_steps(device, tmp_path, in_threads):
    alone, shared = (Trainer(make(CLASSIFIER, device)) for _ in range(2))
    x, files, outputs = inputs_for(alone.net.model), [], []
    for step in range(9):
        if step:
            alone.step(x, [0, 2])
        files.append(saved(alone.net, tmp_path / "alone"))
        outputs.append(alone.net.forward(x).tobytes())

    def save():
        return saved(shared.net, tmp_path / str(threading.get_ident()))

    found = in_threads([lambda: shared.step(x, [0, 2]), save, lambda: shared.net.forward(x).tobytes()] * 8)
    assert set(found[1::3]) <= set(files)
    assert set(found[2::3]) <= set(outputs)
    assert save() == files[-1]


def test_a_later_pass_leaves_returned_arrays_alone(device):
    net = make(DETECTOR, device)
    x = inputs_for(net.model)
    returned = [net.forward(x), *net.run_heads(x)]
    before = [y.tobytes() for y in returned]
    net.forward(-x)
    assert [y.tobytes() for y in returned] == before


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, repickled])
def test_a_copy_is_whole_and_independent(device, duplicate, tmp_path):
    cfg, tree, weights = tmp_path / "net.cfg", tmp_path / "net.tree", tmp_path / "net.weights"
    tree.write_text("a -1\nb -1\nc 0\n")
    cfg.write_text(cfg_text(f"{BODY} antialiasing=1 misspelt=1", CLASSIFIER[2], "softmax tree=net.tree", net=NET))
    darknetpy.load(cfg, dialect="pjreddie").save(weights)  # Its header is not the one that a new net gets.
    net = darknetpy.load(cfg, weights, names=["a", "b", "c"], device=device)
    for path in (cfg, tree, weights):
        path.unlink()
    x = inputs_for(net.model)
    Trainer(net).step(x, [1, 2])
    content, answer = saved(net, weights), net.classify(IMAGES[0])

    net.run_folder = tmp_path / "run"
    twin = duplicate(net)
    assert (twin.run_folder, vars(twin).keys()) == (net.run_folder, vars(net).keys())
    assert (saved(twin, weights), twin.classify(IMAGES[0]), type(twin.store)) == (content, answer, type(net.store))
    Trainer(twin).step(x, [1, 2])
    assert twin.classify(IMAGES[0]) != answer
    assert (saved(net, weights), net.classify(IMAGES[0])) == (content, answer)


@pytest.mark.parametrize("duplicate", [copy.copy, repickled])
def test_a_copied_trainer_goes_on_as_the_original_does(device, duplicate, tmp_path):
    trainer = Trainer(make(CLASSIFIER, device))
    x = inputs_for(trainer.net.model)
    for _ in range(7):
        trainer.step(x, [0, 2])
    assert trainer.is_averaging
    twin = duplicate(trainer)
    assert [twin.step(x, [0, 2]) for _ in range(4)] == [trainer.step(x, [0, 2]) for _ in range(4)]
    assert saved(twin.net, tmp_path / "twin") == saved(trainer.net, tmp_path / "original")


def test_results_and_errors_survive_pickling(tmp_path):
    classifier = make(CLASSIFIER)
    results = [make(DETECTOR).detect(IMAGES[0], 0.01), classifier.classify(IMAGES[0]), Run(Path("run"), 3, 0.5)]
    assert repickled(results) == results
    score = darknetpy.evaluate(classifier, write_squares(tmp_path, classifier=True))
    assert repickled(score).as_json() == score.as_json()
    for error in (DarknetError("bad"), CudaError("failed", 2), WriteError(Path("file"), "the disk is full")):
        back = repickled(error)
        assert (type(back), str(back), vars(back)) == (type(error), str(error), vars(error))


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_process_pool_uses_the_net(method):
    net = make(CLASSIFIER)
    expected = [net.classify(image) for image in IMAGES]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map_async(net.classify, IMAGES).get(60) == expected
        with pytest.raises(DarknetError, match="top must be"):
            pool.apply_async(net.classify, (IMAGES[0], 0)).get(60)
    assert [net.classify(image) for image in IMAGES] == expected


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fork_waits_for_the_thread_that_is_changing_the_net():
    net, begun = make(CLASSIFIER), threading.Event()
    expected = net.classify(IMAGES[0])

    def spoil_and_mend():
        """A training step may likewise compile a kernel, and ask the loader's thread for images."""
        with net.lock, ThreadPoolExecutor(1) as pool:
            randomize(net.model, net.store, seed=1)
            begun.set()
            threading.Event().wait(0.1)
            with native._lock:
                pool.submit(randomize, net.model, net.store, seed=0).result()

    def child():
        with ThreadPoolExecutor(1) as pool:
            sys.exit(pool.submit(net.classify, IMAGES[0]).result() != expected)

    threading.Thread(target=spoil_and_mend).start()
    begun.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0
    assert net.classify(IMAGES[0]) == expected


def test_a_forked_process_is_told_to_spawn_for_a_gpu(monkeypatch):
    with simulated():
        net = make(DETECTOR, "cuda")
        monkeypatch.setattr(open_gpu(0), "_process", -1)
        with pytest.raises(DarknetError, match="spawn"):
            net.detect(IMAGES[0])
        monkeypatch.undo()


@pytest.mark.parametrize(
    ("layers", "method", "settings"), [(DETECTOR, "detect", {"thresh": 0.01}), (CLASSIFIER, "classify", {})]
)
def test_bgr_arrays_give_the_answers_of_rgb_ones(layers, method, settings):
    answer, rgb = partial(getattr(make(layers), method), **settings), IMAGES[0]
    bgr, alpha, grey = rgb[..., ::-1].copy(), IMAGES[1][..., :1], rgb[..., 0]
    assert answer(bgr, bgr=True) == answer(rgb) != answer(bgr)
    assert answer(np.dstack([bgr, alpha]), bgr=True) == answer(np.dstack([rgb, alpha]))
    assert answer(grey, bgr=True) == answer(grey)
    assert_array_equal(bgr, rgb[..., ::-1])
    for other in ("image.png", Image.fromarray(rgb)):
        with pytest.raises(DarknetError, match="bgr=True needs a NumPy array"):
            answer(other, bgr=True)
    with pytest.raises(DarknetError, match="a file that it cannot read"):
        answer(None, bgr=True)

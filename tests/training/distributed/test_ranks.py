"""Sharing a run among ranks, as far as that needs no MPI."""

import numpy as np
import pytest

from darknetpy import DarknetError
from darknetpy.backends import create_store
from darknetpy.network.model_files import BUNDLED
from darknetpy.training.distributed import communicator as ranks_module
from darknetpy.training.distributed.communicator import Ranks
from darknetpy.training.distributed.data_parallel import buckets_of
from darknetpy.training.distributed.environment import launched_processes
from tests.nets import inputs_for, network_of
from tests.training.tiny import prepared, write_cfg

PLENTY = 1 << 40


@pytest.mark.parametrize(
    ("variables", "processes"),
    [
        ({"PMI_SIZE": "8", "SLURM_STEP_NUM_TASKS": "2"}, 8),
        ({"OMPI_COMM_WORLD_SIZE": "3"}, 3),
        ({"SLURM_STEP_NUM_TASKS": "4"}, 4),
        ({"PMI_ID": "1", "MPI_LOCALNRANKS": "2"}, 2),
        ({"SLURM_NTASKS": "4", "PMI_SIZE": ""}, 1),  # a batch script itself is one process
    ],
)
def test_launchers_are_recognised(monkeypatch, variables, processes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launched_processes() == processes


@pytest.mark.parametrize(
    ("masks", "quota", "threads"),
    [
        ([range(16)] * 4, np.inf, 4),
        ([range(8), range(8, 16)], np.inf, 8),
        ([range(8), range(8), range(8, 16)], np.inf, 4),
        ([range(16)] * 3, np.inf, 5),
        ([range(16)] * 2, 6, 3),
        ([range(2)] * 3, np.inf, 1),
    ],
)
def test_ranks_divide_a_machines_cores(monkeypatch, masks, quota, threads):
    ranks, here = Ranks(), ranks_module.node()
    monkeypatch.setattr(ranks_module, "allowed_cores", lambda: masks[0])
    monkeypatch.setattr(ranks_module, "core_quota", lambda: quota)
    ranks.gather = lambda own: [*((here, mask) for mask in masks), ("another machine", masks[0])]
    assert ranks.place == (len(masks), 0, threads)


@pytest.mark.parametrize(
    ("batch", "subdivisions", "ranks", "advice"),
    [
        (64, 4, 3, "use 1, 2 or 4 rank(s), or --set net.batch=66 --set net.subdivisions=3"),
        (12, 1, 2, "use 1 rank(s), or --set net.subdivisions=2, 4, 6 or 12"),
    ],
)
def test_a_batch_that_cannot_be_shared_gets_the_counts_that_work(tmp_path, boxes, batch, subdivisions, ranks, advice):
    keys = {"net.batch": batch, "net.subdivisions": subdivisions}
    with pytest.raises(DarknetError) as refusal:
        prepared(write_cfg(tmp_path), boxes, keys, ranks=ranks, memory=PLENTY)
    assert advice in str(refusal.value)


def test_subdivisions_that_are_raised_for_memory_can_still_be_shared(tmp_path, boxes):
    cfg = write_cfg(tmp_path)
    cfg.write_text(cfg.read_text().replace("batch=4", "batch=24\nsubdivisions=3"))
    found = {
        prepared(cfg, boxes, {}, ranks=3, memory=memory).model.options.subdivisions
        for memory in np.geomspace(200_000, 2_000_000, 12)
    }
    assert found == {3, 6, 12, 24}


def test_the_fast_recipe_gives_each_rank_a_mini_batch(boxes):
    cfg = BUNDLED / "yolov4-tiny.cfg"
    options = prepared(cfg, boxes, {}, max_batches=5, recipe="fast", ranks=3, memory=PLENTY).model.options
    assert (options.batch, options.subdivisions) == (24, 3)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", ["yolov1-tiny", "yolov3-tiny", "lenet5"])
def test_bundled_cfgs_are_shared_without_a_flag(boxes, folders, name, ranks):
    data = folders if name == "lenet5" else boxes
    options = prepared(BUNDLED / f"{name}.cfg", data, {}, max_batches=5, ranks=ranks).model.options
    assert options.passes_per_update % ranks == 0 and options.batch % options.subdivisions == 0


@pytest.mark.parametrize("least", [1, 200, 10**6])
def test_a_bucket_is_complete_when_the_backward_pass_says_so(device, least):
    convolution = "conv filters=4 size=3 pad=1 activation=linear"
    layers = (
        convolution,
        "batchnorm",
        "activation activation=elu",
        convolution,
        "conv filters=4 size=3 pad=1 share_index=0",
    )
    net = network_of(*layers, "connected output=3 learning_rate=0.5", "softmax", device=device)
    store, sent = net.store, {}
    buckets = buckets_of(store.spans, least)

    def on_layer(layer):
        for index, bucket in enumerate(buckets):
            if bucket.first_layer > layer and index not in sent:
                sent[index] = store.map_gradients(bucket.span).copy()

    net.accumulate_gradients(inputs_for(net.model), [0, 1], np.random.default_rng(0), on_layer)
    assert 0 < len(sent) < len(buckets) and list(sent) == list(range(len(sent)))
    for index, early in sent.items():
        np.testing.assert_array_equal(early, store.map_gradients(buckets[index].span))
    counts = create_store(device, net.model.graph)
    for bucket in buckets:
        counts.map_gradients(bucket.span)[:] += 1
    counts.unmap_gradients()
    assert all((counts.read(param, "gradients") == param.trainable).all() for param in net.model.graph.params())

"""The kernel of [yolo]'s loss against the NumPy code that defines it."""

import numpy as np
import pytest

from darknetpy.backends.cuda.store import CudaStore
from darknetpy.layers.heads.base import LossContext
from darknetpy.network.compiled import Compiled
from tests.backends.cuda.judging import guarded
from tests.layers.heads.bare import model_of, output_of, pick, random_masked_case, random_truths


@pytest.mark.parametrize("fast_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("seed", range(60))
def test_the_cost_and_the_gradient_are_the_heads(fast_device, seed):
    rng = np.random.default_rng(seed)
    keys, x = random_masked_case(rng, "yolo")
    keys |= pick(rng, delta_normalizer=[1, 3], show_details=[0, 1], focal_loss=[0], truth_thresh=[1])
    keys["anchors"] = tuple(side / 16 for side in keys["anchors"])  # The input has a pixel for each cell.
    model, x = model_of("yolo", keys, x.shape[1:], "pjreddie" if seed % 4 == 0 else None), x.astype(np.float32)
    trace = model.trace(len(x), training=True)
    trace.graph.input_gradient, trace.graph.precision = True, "mixed" if seed % 2 else "float32"
    with guarded(store := CudaStore(trace.graph)):
        compiled = Compiled(trace, store, model.layers)
        for truths in ([[]] * 3, random_truths(rng, 3), random_truths(rng, 3)):
            cost, gradient = model.layers[0].loss(output_of(model, x), truths, LossContext(0, x.shape[2:], rng))
            compiled.forward(x, None)
            assert compiled.backward({}, truths, None) == [pytest.approx(cost, rel=1e-4)]
            found = compiled.program.input_gradient()
            np.testing.assert_allclose(found, gradient, rtol=1e-4, atol=1e-5 * abs(gradient).max())


@pytest.mark.parametrize("fast_device", ["cuda"], indirect=True)
@pytest.mark.parametrize("key", [{"focal_loss": 1}, {"truth_thresh": 0.5}, {"loss_weight": 2}])
def test_options_that_the_kernel_lacks_stay_on_the_host(fast_device, key):
    keys, x = random_masked_case(np.random.default_rng(0), "yolo")
    model = model_of("yolo", keys | {"focal_loss": 0, "truth_thresh": 1} | key, x.shape[1:])
    trace = model.trace(len(x), training=True)
    trace.graph.input_gradient = True
    assert not Compiled(trace, CudaStore(trace.graph), model.layers).own_losses

import pytest

from darknetpy import Trainer
from darknetpy.layers.net import SOLVERS
from darknetpy.network.memory import FLOAT_BYTES, parameter_count, training_bytes
from tests.nets import INPUT, inputs_for, network_of


@pytest.mark.parametrize(
    "keys", [*(f"solver={name}" for name in SOLVERS), "adam=1", "adam=1 solver=sgd", "ema_alpha=.9"]
)
def test_the_estimate_counts_the_arenas_that_training_makes(keys):
    net = network_of("connected output=3", "softmax", net=f"{INPUT} batch=2 max_batches=3 {keys}", device="cpu")
    Trainer(net).step(inputs_for(net.model), [0, 1])
    assert training_bytes(net.model, 0) == FLOAT_BYTES * parameter_count(net.model) * len(net.store.arenas)

import numpy as np
import pytest

import darknetpy
from darknetpy import DarknetError

LINEAR = "[connected]\noutput=3\nactivation=linear\n[softmax]\n"


def load(tmp_path, device, layers=LINEAR, **keys):
    path = tmp_path / "net.cfg"
    path.write_text("[net]\ninputs=5\n" + "".join(f"{key}={value}\n" for key, value in keys.items()) + layers)
    return darknetpy.load(path, device=device)


def values(net):
    return [net.store.read(param).astype(np.float64) for params in net.model.params for param in params]


def batch(rows):
    rng = np.random.default_rng(1)
    return rng.normal(size=(rows, 5)).astype(np.float32), rng.integers(3, size=rows).tolist()


def summed_gradients(biases, weights, x, labels):
    exponentials = np.exp(x @ weights.T + biases)
    error = exponentials / exponentials.sum(axis=1, keepdims=True) - np.eye(3)[labels]
    return error.sum(axis=0), error.T @ x


def test_adam_follows_its_formula_from_the_first_step_of_a_continued_net(tmp_path, device):
    net = load(tmp_path, device, batch=4, subdivisions=2, adam=1, learning_rate=0.01, decay=0.05, eps=0.1, B1=0.8)
    net.seen = 4000
    trainer, (x, labels) = darknetpy.Trainer(net), batch(4)
    expected, means, squares = values(net), [0, 0], [0, 0]
    for step in (1, 2, 3):
        gradients = summed_gradients(*expected, x, labels)
        for i, decay in enumerate((0, 0.05)):
            gradient = gradients[i] + decay * 4 * expected[i]
            means[i] = 0.8 * means[i] + 0.2 * gradient
            squares[i] = 0.999 * squares[i] + 0.001 * gradient**2
            expected[i] -= 0.01 * means[i] / (1 - 0.8**step) / (np.sqrt(squares[i] / (1 - 0.999**step)) + 0.1)
        trainer.step(x, labels)
    for got, wanted in zip(values(net), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_the_schedule_continues_from_seen(tmp_path, device):
    net = load(tmp_path, device, batch=4, learning_rate=1, decay=0, policy="steps", steps=11, scales=0.25)
    net.seen = 40
    before, (x, labels) = values(net), batch(4)
    darknetpy.Trainer(net).step(x, labels)
    np.testing.assert_allclose(values(net)[1], before[1] - summed_gradients(*before, x, labels)[1] / 16, atol=1e-6)
    assert net.seen == 44


def test_subdivisions_keep_sequences_whole(tmp_path, device):
    results = []
    for subdivisions in (1, 2):
        layers = "[rnn]\noutput=4\nhidden=4\nactivation=tanh\n" + LINEAR
        net = load(tmp_path, device, layers, batch=4, subdivisions=subdivisions, time_steps=3, learning_rate=0.5)
        loss = darknetpy.Trainer(net).step(*batch(12))
        results.append(np.concatenate([[loss], *(array.ravel() for array in values(net))]))
    np.testing.assert_allclose(*results, atol=1e-5)


def test_the_moving_average_replaces_the_weights_near_the_end(tmp_path, device):
    def weights_by_update(alpha):
        trainer = darknetpy.Trainer(load(tmp_path, device, batch=4, learning_rate=0.1, max_batches=12, ema_alpha=alpha))
        return {n: (trainer.step(*batch(4)), values(trainer.net)[1])[1] for n in range(1, 11)}

    plain, averaged = weights_by_update(0), weights_by_update(0.5)
    np.testing.assert_array_equal(averaged[9], plain[9])
    np.testing.assert_allclose(averaged[10], plain[6] / 8 + plain[7] / 8 + plain[8] / 4 + plain[9] / 2, atol=1e-6)


def test_a_long_enough_run_ends_with_the_mean_of_its_weights(tmp_path):
    def weights_by_update(first):
        trainer = darknetpy.Trainer(
            load(tmp_path, "reference", batch=4, learning_rate=0.1, max_batches=50, average_from=first)
        )
        return {n: (trainer.step(*batch(4)), values(trainer.net)[1])[1] for n in range(1, 51)}

    plain = weights_by_update(0)
    for first, averaged in ((1, (20, 30, 40)), (25, (30, 40)), (26, (50,))):
        np.testing.assert_allclose(
            weights_by_update(first)[50], np.mean([plain[n] for n in averaged], axis=0), atol=1e-6
        )


@pytest.mark.parametrize(("images", "targets"), [(3, 3), (4, 3), (8, 8)])
def test_a_batch_of_another_size_is_refused(tmp_path, images, targets):
    trainer = darknetpy.Trainer(load(tmp_path, "reference", batch=4))
    with pytest.raises(DarknetError, match=f"takes 4 images and 4 targets, not {images} and {targets}"):
        trainer.step(batch(images)[0], batch(targets)[1])


def test_a_refused_batch_leaves_no_trace_in_the_next_update(tmp_path, device):
    (x, labels), results = batch(4), []
    for mistake in (False, True):
        trainer = darknetpy.Trainer(load(tmp_path, device, batch=4, subdivisions=2))
        if mistake:
            with pytest.raises(DarknetError):
                trainer.step(x, [*labels[:3], 7])
        trainer.step(x, labels)
        results.append((trainer.net.seen, values(trainer.net)[1].tolist()))
    assert results[0] == results[1]

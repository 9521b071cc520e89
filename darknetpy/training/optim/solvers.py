"""From the solver keys of [net] to the rule for one update."""

from darknetpy.backends.base import Store
from darknetpy.backends.updates import Method, Update
from darknetpy.layers.net import NetOptions
from darknetpy.network.solver_method import method_of
from darknetpy.training.optim.schedule import learning_rate


def update_rule(options: NetOptions, store: Store, update: int, steps: int, frozen_layers: int = 0) -> Update:
    """For the gradients that the store holds. `steps` counts the updates in the solver's history, this one included."""
    method, rate, images = method_of(options), learning_rate(options, update), options.images_per_update
    scale, decay = _share_after_clipping(options, store) / images, options.decay
    mu, epsilon = options.momentum, options.delta
    rho = {Method.RMSPROP: options.rms_decay, Method.ADADELTA: mu}.get(method, options.momentum2)
    if method is Method.ADAM:
        if is_darknets := options.solver == "darknet":  # it works on the summed gradient, which shows against epsilon
            mu, rho, scale, decay = options.B1, options.B2, scale * images, decay * images
        correction = (1 - rho**steps) ** 0.5
        rate *= correction / (1 - mu**steps)
        epsilon = options.eps * correction if is_darknets else epsilon
    return Update(method, rate, scale, decay, options.regularization_type == "l1", mu, rho, epsilon, frozen_layers)


def _share_after_clipping(options: NetOptions, store: Store) -> float:
    """As in Caffe, the limit is on the sum of `iter_size` batches' mean gradients."""
    if options.clip_gradients < 0:
        return 1.0
    length = store.gradient_norm() * options.iter_size / options.images_per_update
    return options.clip_gradients / length if length > options.clip_gradients else 1.0

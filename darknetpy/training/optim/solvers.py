"""Turning the solver keys of [net] into the parameters of one optimizer step."""

from darknetpy.backends.base import Store
from darknetpy.backends.updates import Method, Update
from darknetpy.layers.net import NetOptions
from darknetpy.network.solver_method import method_of
from darknetpy.training.optim.schedule import learning_rate


def update_rule(options: NetOptions, store: Store, update: int, steps: int, frozen_layers: int = 0) -> Update:
    """Return the rule for the store's gradients. `steps` counts the optimizer's steps, including this one."""
    method, lr, images = method_of(options), learning_rate(options, update), options.images_per_update
    scale, decay = _clipping_factor(options, store) / images, options.decay
    muon_lr, mu, epsilon = lr * options.muon, options.momentum, options.delta
    rho = {Method.RMSPROP: options.rms_decay, Method.ADADELTA: mu}.get(method, options.momentum2)
    if method is Method.ADAM:
        if is_darknets := options.solver == "darknet":  # Darknet's Adam uses the summed gradient, not the mean
            mu, rho, scale, decay = options.B1, options.B2, scale * images, decay * images
        correction = (1 - rho**steps) ** 0.5
        lr *= correction / (1 - mu**steps)
        epsilon = options.eps * correction if is_darknets else epsilon
    is_l1 = options.regularization_type == "l1"
    return Update(method, lr, scale, decay, is_l1, mu, rho, epsilon, frozen_layers, muon_lr)


def _clipping_factor(options: NetOptions, store: Store) -> float:
    """Return the gradients' scale factor. As in Caffe, the limit is on the sum of `iter_size` mean gradients."""
    if options.clip_gradients < 0:
        return 1.0
    norm = store.gradient_norm() * options.iter_size / options.images_per_update
    return options.clip_gradients / norm if norm > options.clip_gradients else 1.0

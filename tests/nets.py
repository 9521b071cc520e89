"""Small nets for tests. A section is written on one line: "conv filters=4 size=3"."""

import numpy as np

from darknetpy.formats.cfg import parse_cfg
from darknetpy.inference.load import Net
from darknetpy.network.model import build_model

INPUT = "width=6 height=4 channels=4"


def cfg_text(*layers, net=INPUT):
    sections = (section.split() for section in (f"net {net}", *layers))
    return "".join("\n".join([f"[{name}]", *keys, ""]) for name, *keys in sections)


def model_of(*layers, net=INPUT, dialect=None):
    return build_model(parse_cfg(cfg_text(*layers, net=net), "net.cfg"), dialect)


def randomize(model, store, seed=0):
    rng = np.random.default_rng(seed)
    for param in model.graph.params():
        if param.name.endswith("variance"):
            store.write(param, rng.uniform(0.5, 1.5, param.shape).astype(np.float32))
        elif param.trainable or param in model.params[param.layer]:
            store.write(param, rng.normal(0, 0.3, param.shape).astype(np.float32))
        else:
            store.write(param, param.init(rng, param.shape))


def network_of(*layers, net=INPUT, dialect=None, device="reference", seed=0):
    network = Net(model_of(*layers, net=net, dialect=dialect), device=device)
    randomize(network.model, network.store, seed)
    return network


def inputs_for(model, batch=2, seed=1):
    return np.random.default_rng(seed).normal(size=(batch, *model.input_shape)).astype(np.float32)


def values_of(network, layer):
    return {param.name: network.store.read(param) for param in network.model.params[layer]}

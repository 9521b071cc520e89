"""Choosing the optimizer from the keys of [net]."""

from darknetpy.backends.updates import Method
from darknetpy.layers.net import NetOptions


def method_of(options: NetOptions) -> Method:
    return Method.ADAM if options.solver == "darknet" and options.adam else Method[options.solver.upper()]

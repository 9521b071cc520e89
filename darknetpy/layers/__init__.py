"""Layer types. Importing this package registers them all."""

# ruff: noqa: F401
from darknetpy.layers import (
    activation,
    connected,
    convolutional,
    crop,
    deconvolutional,
    dropout,
    eltwise,
    gating,
    heads,
    implicit,
    local,
    normalization,
    pooling,
    recurrent,
    reorg,
    reshape,
    route,
    scale,
    shortcut,
    upsample,
)

"""Layer types. Importing this package registers them all."""

from darknetpy.layers import (  # noqa: F401
    activation,
    attention,
    connected,
    convolutional,
    crop,
    deconvolutional,
    dropout,
    heads,
    implicit,
    local,
    normalization,
    pooling,
    recurrent,
    reorg,
    route,
    shortcut,
    upsample,
)

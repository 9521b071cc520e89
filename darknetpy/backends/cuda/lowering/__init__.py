"""Lowering turns a graph into a plan of launches. Importing this package fills LOWERINGS."""

from darknetpy.backends.cuda.lowering import attention, conv, elementwise, movement, pooling  # noqa: F401

"""The operations that layers are built from. Each has a NumPy rule in `backends/reference`."""

# ruff: noqa: F403
from darknetpy.graph.ops.attention import *
from darknetpy.graph.ops.conv import *
from darknetpy.graph.ops.elementwise import *
from darknetpy.graph.ops.heads import *
from darknetpy.graph.ops.movement import *
from darknetpy.graph.ops.norm import *
from darknetpy.graph.ops.pool import *

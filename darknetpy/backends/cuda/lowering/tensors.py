"""How tensors and their gradients are laid out on the GPU.

cuDNN's float32 kernels are fastest on NCHW, and its tensor cores need NHWC. So the layout follows the precision.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from darknetpy.backends.cuda.parameters import Parameters
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.transfers import Uploader
from darknetpy.backends.cuda.views import LANES, View, new_maps, new_view
from darknetpy.backends.lowering import BaseTensors
from darknetpy.graph import ops
from darknetpy.graph.graph import Graph, Op, Param, Registry, Tensor

Backward = Callable[[View], None]  # plans a node's backward pass, given dL/dy
LOWERINGS = Registry[Callable[..., Backward]]()
lowers = LOWERINGS.register
NORMS, ACTIVATIONS = ops.BatchNorm | ops.Scale | ops.Bias, ops.Activate | ops.LeakyRelu
FUSED_OPS = NORMS | ACTIVATIONS | ops.Add
# These operations view a tensor in a shape of their own, so it must be packed NCHW, as for those without a lowering.
PLANAR_OPS = ops.Dense | ops.Local | ops.Permute | ops.Reshape | ops.Softmax


def _is_planar(op: Op) -> bool:
    return isinstance(op, PLANAR_OPS) or not (type(op) in LOWERINGS or isinstance(op, FUSED_OPS))


class Tensors(BaseTensors[View]):
    plan: Plan

    def __init__(self, graph: Graph, parameters: Parameters, uploader: Uploader) -> None:
        nodes = [node for node in graph.nodes if _is_planar(node.op)]
        self._planar = {graph.input, *(tensor for node in nodes for tensor in (*node.inputs, node.output))}
        nodes = [node for node in graph.nodes if isinstance(node.op, ops.Convolution | ops.Deconvolution)]
        self._packed = self._planar.union(graph.outputs, *((*node.inputs, node.output) for node in nodes))
        super().__init__(graph, np.uint32)
        self.parameters, self.uploader, self.plan = parameters, uploader, Plan(parameters.gpu, graph.precision)

    @cached_property
    def seeds(self) -> View:
        seeds = new_view(self.graph.input.batch)
        self.plan.on_host(self.uploader.upload, seeds, self.pass_data.seeds.view(np.float32))
        return seeds

    def _allocate(self, owner: Tensor) -> View:
        return new_maps(owner.nchw, self.plan.channels_last and owner not in self._planar)

    def _channels(self, x: View, start: int, count: int) -> View:
        return x.part(1, start, count)

    def _clear(self, x: View) -> None:
        self.plan.combine(x)

    def _can_view(self, part: Tensor, whole: Tensor, start: int) -> bool:
        """cuDNN refuses tensors with gaps, and the other kernels are slower on unaligned ones."""
        is_aligned = start % LANES == whole.shape.c % LANES == 0
        return is_aligned and part not in self._packed and whole not in self._planar

    def add_gradient(
        self,
        tensor: Tensor,
        a: View,
        b: View | None = None,
        scale: float = 1.0,
        view_of: Callable[[View], View] = lambda dx: dx,
    ) -> None:
        """Plan adding scale * a * b to the tensor's gradient, or to the part of it that `view_of` selects."""
        if tensor not in self.differentiable:
            return
        is_whole = view_of(self.value(tensor)).size == self.value(tensor).size
        dx, accumulate = self.gradient_target(tensor) if is_whole else (self.gradient(tensor), True)
        self.plan.combine(view_of(dx), a, b, scale, accumulate=accumulate)

    def add_param_gradient(self, param: Param, shape: tuple[int, ...], a: View, b: View | None = None) -> None:
        if param.trainable:
            self.plan.combine(self.parameters.view(param, "gradients").reshaped(*shape), a, b, accumulate=True)

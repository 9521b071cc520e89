"""Lower attention to batched matrix multiplications and a softmax."""

import numpy as np

from darknetpy.backends.cuda.cublas import matmul, transposed
from darknetpy.backends.cuda.lowering.tensors import Backward, Tensors, lowers
from darknetpy.backends.cuda.views import View, new_view
from darknetpy.graph.graph import Node
from darknetpy.graph.ops import Attention


@lowers(Attention)
def _attention(t: Tensors, node: Node, op: Attention, y: View, x: View) -> Backward:
    """Each image, head and area has matrices with a column for each pixel. The weights have a row for each key."""
    plan, keys, pixels = t.plan, op.heads * op.key_size, x.shape[2] * x.shape[3] // op.areas
    count, scale = x.shape[0] * op.heads * op.areas, op.key_size**-0.5

    def by_matrix(maps: View) -> View:
        return maps.pixels().split(2, pixels).split(1, maps.shape[1] // op.heads).transposed(0, 1, 3, 2, 4)

    def thirds(maps: View) -> list[View]:
        return [maps.part(1, 0, keys), maps.part(1, keys, keys), maps.part(1, 2 * keys, y.shape[1])]

    def gathered(maps: View) -> View:
        plan.combine(matrices := new_view(*by_matrix(maps).shape), by_matrix(maps))
        return matrices.reshaped(count, -1, pixels)

    def product(a: View, b: View) -> View:
        matmul(plan, result := new_view(count, a.shape[1], pixels), a, b)
        return result

    def scatter(maps: View, matrices: View, accumulate: bool) -> None:
        plan.combine(by_matrix(maps), matrices.reshaped(*by_matrix(maps).shape), accumulate=accumulate)

    q, k, v = map(gathered, thirds(x))
    weights, edges = product(transposed(k), q), plan.constant(np.array([0, pixels], np.int32))
    plan.launch("softmax", count * pixels, edges, 1, pixels, pixels, 1 / scale, weights)
    scatter(y, product(v, weights), False)

    def backward(dy: View) -> None:
        dy = gathered(dy)
        d_scores, mean = product(transposed(v), dy), new_view(count, 1, pixels)
        plan.combine(mean, weights, d_scores)
        plan.combine(d_scores, mean, scale=-1, accumulate=True)
        plan.combine(d_scores, d_scores, weights, scale)
        dx, accumulate = t.gradient_target(*node.inputs)
        factors = (k, d_scores), (q, transposed(d_scores)), (dy, transposed(weights))
        for part, (a, b) in zip(thirds(dx), factors, strict=True):
            scatter(part, product(a, b), accumulate)

    return backward

"""Batched matrix multiplication (GEMM) with cuBLAS."""

import ctypes

from darknetpy.backends.cuda.api import Constant
from darknetpy.backends.cuda.plan import Plan
from darknetpy.backends.cuda.views import View

_FACTORS = ctypes.c_float(0), ctypes.c_float(1)


def transposed(matrices: View) -> View:
    return matrices.transposed(0, 2, 1)


def _operand(matrices: View) -> tuple[Constant, tuple[View, int, int]]:
    (_, _, columns), (between, row_step, column_step) = matrices.shape, matrices.strides
    if column_step == 1 and row_step >= columns:
        return Constant.CUBLAS_OP_N, (matrices, row_step, between)
    return Constant.CUBLAS_OP_T, (matrices, column_step, between)


def matmul(plan: Plan, c: View, a: View, b: View, accumulate: bool = False) -> None:
    """Plan c = a @ b on views of (count, rows, columns). cuBLAS is column-major, so it computes b.T @ a.T."""
    (count, rows, columns), depth = c.shape, a.shape[2]
    (first_form, first), (second_form, second), (_, result) = map(_operand, (b, a, c))
    alpha, beta = (ctypes.addressof(_FACTORS[factor]) for factor in (True, accumulate))
    problem = plan.gpu.cublas_handle(plan.tf32), first_form, second_form, columns, rows, depth
    plan.call(plan.gpu.cublas.cublasSgemmStridedBatched, *problem, alpha, *first, *second, beta, *result, count)

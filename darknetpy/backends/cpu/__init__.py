"""The cpu back end: SIMD kernels, compiled with Numba, on NHWC tensors."""

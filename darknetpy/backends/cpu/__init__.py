"""The fast back end: Numba kernels on explicit vectors, over channels-last tensors."""

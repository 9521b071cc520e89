"""The compiler that turns Python functions into cached SIMD kernels, for the cpu back end and the data pipeline."""

"""The back end for NVIDIA GPUs: cuDNN and cuBLAS for products, and small kernels for the rest, over NCHW tensors."""

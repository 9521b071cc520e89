"""The back end for NVIDIA GPUs. It uses cuDNN, cuBLAS and small kernels of its own, on NCHW tensors."""

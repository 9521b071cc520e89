"""Bytes and text only. Nothing here imports Numba."""

"""Lower a graph to a plan: fuse operations, choose algorithms and block sizes, and derive the backward pass."""

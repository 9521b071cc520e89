"""From a graph to a plan: fusing operations, choosing algorithms and block sizes, and deriving the backward pass."""

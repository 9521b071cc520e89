"""The graph of operations that layers build and back ends run."""

"""The graph of operations that layers build and back ends run. Nothing here owns memory."""

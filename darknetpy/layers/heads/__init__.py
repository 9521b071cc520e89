"""Heads: the layers that end a network with a loss."""

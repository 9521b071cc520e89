"""Adapting a cfg to a dataset before training starts."""

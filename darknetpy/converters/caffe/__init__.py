"""Importing a Caffe net as an ordinary cfg and weights. `importing.py` is the entry point."""

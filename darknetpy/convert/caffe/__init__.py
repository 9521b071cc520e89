"""Importing a Caffe net as an ordinary cfg and weights."""

from darknetpy.convert.caffe.importing import import_model

__all__ = ["import_model"]

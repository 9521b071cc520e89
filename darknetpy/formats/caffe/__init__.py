"""Caffe's files. Importing a module here needs the caffe extra."""

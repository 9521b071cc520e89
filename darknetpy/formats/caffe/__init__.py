"""Reading and writing Caffe's files. These modules need the `caffe` extra."""

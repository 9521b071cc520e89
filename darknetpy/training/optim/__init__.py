"""Optimizers and learning-rate schedules, including Caffe's solver files and states."""

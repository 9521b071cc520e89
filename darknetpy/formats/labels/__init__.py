"""One reader for each format of ground-truth boxes."""

"""Converting models between Darknet's forks, YOLO versions and file formats. `conversion.py` is the entry point."""

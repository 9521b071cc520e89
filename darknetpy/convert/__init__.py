"""Moving models between forks, YOLO versions and formats."""

"""Scoring a net on labelled pictures."""

from darknetpy.evaluation.classifiers import ClassifierScore
from darknetpy.evaluation.detectors import DetectorScore
from darknetpy.evaluation.scoring import Score, evaluate

__all__ = ["ClassifierScore", "DetectorScore", "Score", "evaluate"]

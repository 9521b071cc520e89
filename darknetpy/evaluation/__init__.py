"""Scoring a net on labelled images."""

"""Writes a trial's model as a file that runs without this package, with a description and a model card."""

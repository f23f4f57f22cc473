"""Datasets that a table of images and labels describes."""

"""A file for each way to train."""

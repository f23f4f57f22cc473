"""Sweeps that measure how robust an architecture is to bad training data."""

"""Diagnoses of models that reason about object tables."""

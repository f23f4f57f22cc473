"""Trains one model, from its spec to its record, and loads it again. Nothing here imports Ray."""

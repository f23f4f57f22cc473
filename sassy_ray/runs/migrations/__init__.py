"""Brings a run that an earlier release stored up to today's format."""

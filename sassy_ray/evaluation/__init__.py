"""Scores a run's trials on an outside set: data that the run was not made from. Start at `driver.py`."""

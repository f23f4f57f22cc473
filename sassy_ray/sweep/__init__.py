"""Plans the trials that a run is missing, and has Ray Tune train them.

`driver.py` goes through a sweep from start to end: plan, precompute, search, train, write the results.
"""

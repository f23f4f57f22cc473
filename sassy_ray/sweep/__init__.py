"""Plans the trials that a run is missing, and hands them to Ray Tune."""

"""Object tables as a model's input."""

"""Built-in datasets: rules give scene graphs, and scene graphs give images."""

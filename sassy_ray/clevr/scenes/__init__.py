"""Generate CLEVR-like datasets: class rules give scene graphs, and a ray tracer turns those into images."""

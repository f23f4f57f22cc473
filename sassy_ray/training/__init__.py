"""One trial, from its spec to its record. No Ray."""

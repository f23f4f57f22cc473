"""The networks that perceive or reason about object tables."""

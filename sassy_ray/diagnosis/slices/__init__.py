"""Finds the parts of a class in which a model is weak, though nobody has labelled them.

`pool.py` gathers a model's answers with what is known of each image. `candidates.py` proposes slices,
`search.py` shortlists and confirms them, and `diagnosis.py` stores and shows the result.
"""

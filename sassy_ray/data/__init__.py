"""Datasets: from a source to rows and images that are cached once, with splits as index arrays.

`preparation.prepare` is the way in. No torch, no Ray.
"""

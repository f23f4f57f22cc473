"""Spreads a grid of trials over Ray. The only package that imports Ray."""

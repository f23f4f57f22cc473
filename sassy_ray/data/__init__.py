"""Datasets: reading, downloading, the image cache and the complications. No torch, no Ray."""

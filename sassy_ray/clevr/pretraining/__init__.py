"""Train Slot Attention on scene graphs, and score what it perceives.

Start reading at `run.py`. A "cell" is one place on the encoder's grid, and a "draw" is one set of initial
slots. A "table" has a row for each object of a scene, as `scenes/objects.py` describes.
"""

"""Train Slot Attention on scene graphs, and score what it perceives."""

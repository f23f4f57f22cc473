"""Slot Attention, the Set Transformer, ResNet18 and their weights."""

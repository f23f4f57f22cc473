"""The paper's world: CLEVR scenes, Slot Attention, logic rules, and the paper's presets and claims."""

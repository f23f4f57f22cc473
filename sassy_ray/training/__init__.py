"""One trial's training and the slot bank that feeds it. No Ray."""

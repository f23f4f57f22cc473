"""What is asked, from a grid and its options down to each trial's spec. No torch, no Ray."""

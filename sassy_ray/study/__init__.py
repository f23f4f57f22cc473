"""The parts of a study: architectures, complications, settings and trials. No torch, no Ray."""

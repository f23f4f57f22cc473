"""What a user asks for, checked and resolved once. No torch, no Ray."""

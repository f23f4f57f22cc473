"""Starting or joining Ray, and what its nodes have and can see."""

"""Starts or joins Ray, finds out what its nodes have and can see, and sets up a cluster on AWS."""

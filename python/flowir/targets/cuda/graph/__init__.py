"""Rewrites of the tensor graph that suit a GPU."""

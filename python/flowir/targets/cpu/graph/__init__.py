"""Rewrites of the tensor graph that suit the CPU: layouts, packed weights and Winograd."""

"""Fit a host program into a memory limit, by slicing chains of dispatches and by recomputing."""

"""Intrinsics: what a tile computes, paired with a fast way to compute it."""

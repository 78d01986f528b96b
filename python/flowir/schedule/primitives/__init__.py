"""The transformations behind `Schedule`. Each takes ops, and checks that it is legal."""

"""The back end of `torch.compile`. It calls the compiler, so it stands above the front ends."""

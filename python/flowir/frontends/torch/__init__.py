"""PyTorch models as sources, and the back end of `torch.compile`."""

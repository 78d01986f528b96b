"""The buffers phase: turn a host program on tensors into one on buffers."""

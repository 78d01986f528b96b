"""Op classes of the dialects that FlowIR defines."""

"""The memory phase: pack temporaries and kernels' scratch in one workspace."""

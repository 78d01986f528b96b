"""The generators of GPU kernels. Each builds one `gpu.launch` from a lifted dispatch."""

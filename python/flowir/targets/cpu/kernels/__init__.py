"""The generators of CPU kernels. Each builds vector code from a lifted dispatch."""

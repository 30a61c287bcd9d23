"""PhEMD: the manifold of cells, and its subtypes and states."""

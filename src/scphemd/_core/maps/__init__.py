"""PhEMD: the geometry of a matrix of distances between specimens."""

"""PhEMD's steps, from cells to a companion."""

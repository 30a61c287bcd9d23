"""Reading the user's objects: matrices, columns, genes and study designs."""

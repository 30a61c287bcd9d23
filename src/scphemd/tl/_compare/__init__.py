"""Testing and explaining differences between specimens."""

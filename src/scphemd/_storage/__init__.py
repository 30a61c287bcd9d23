"""Reading from and writing to AnnData."""

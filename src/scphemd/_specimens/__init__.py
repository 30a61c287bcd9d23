"""What several public modules compute from specimens: their table, their views and their units."""

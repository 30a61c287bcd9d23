"""Cells from FCS files and exported tables, one file a specimen."""

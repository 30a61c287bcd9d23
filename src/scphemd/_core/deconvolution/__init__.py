"""Premnas: signatures, and the composition of bulk profiles."""

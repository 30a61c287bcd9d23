"""Premnas's second step: the composition of bulk profiles."""

"""Premnas: from counts to archetypes and subpopulations."""

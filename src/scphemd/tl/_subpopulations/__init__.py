"""Premnas's first step: archetypes and subpopulations of single cells."""

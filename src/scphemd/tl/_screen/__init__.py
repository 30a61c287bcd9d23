"""Premnas's third step: what drugs do to each subpopulation."""

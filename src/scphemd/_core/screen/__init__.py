"""Premnas: the effects of drugs, and cocktails of them."""

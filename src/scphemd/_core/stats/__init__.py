"""Tests and intervals, with specimens as the unit."""

"""The mathematics of removing batch effects with reference samples, and from new cells."""

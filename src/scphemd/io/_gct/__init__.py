"""The Broad Institute's matrix formats, GCT and GCTX."""

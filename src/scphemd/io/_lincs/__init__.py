"""LINCS L1000 profiles, with the metadata of any release."""

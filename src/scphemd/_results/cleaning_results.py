"""The result of cleaning cytometry events."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._data.artefacts import ARTEFACT, CLEANING_MEASURES, REASONS, unmarked
from scphemd._data.columns import as_categorical, labels

from .record import Param, Result, Slot

MEASURES = ("time", "size", "side", "pulse", "bead", "viability")


class Cleaning(Result):
    """Marks on events, and the gates that made them. They hold for any selection of the events."""

    kind, made_by, fixed_key = "cleaning", "ph.pp.clean", "cleaning"
    marks = Slot("obs", ARTEFACT)
    measures = Slot("obsm", CLEANING_MEASURES)  # events × MEASURES, untransformed
    left_over = marks, "|".join(REASONS)
    specimen_key = Param[str]()
    file_key = Param[str]()

    titles: np.ndarray  # of the measures; empty for those that the files lack
    files: np.ndarray
    limits: np.ndarray  # files × REASONS; NaN where no single number is the gate
    judged: np.ndarray  # files × REASONS
    skipped: dict[str, str]  # why a step ran on no file
    is_mass: bool = False  # whether "size" is DNA, and not forward scatter

    def current_marks(self, adata: AnnData) -> pd.Categorical:
        """Return the marks, with any that the user has changed."""
        if not self.marks.is_in(adata):
            raise KeyError(f"`obs[{ARTEFACT!r}]` is missing. Run `{self.made_by}` again.")
        return as_categorical(self.marks.read(adata).mask(unmarked(adata)))

    def file_codes(self, adata: AnnData) -> np.ndarray:
        """Return each event's position in `files`."""
        present = labels(adata, self.file_key, "file")
        if ((positions := pd.Index(self.files).get_indexer(present.names)) < 0).any():
            raise ValueError(f"`obs[{self.file_key!r}]` has changed since `{self.made_by}`. Run that again.")
        return positions[present.codes]

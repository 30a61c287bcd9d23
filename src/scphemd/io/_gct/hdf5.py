"""The HDF5 format, GCTX."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from scphemd.io._files import block_rows
from scphemd.io._tables import metadata as _metadata

MATRIX, SAMPLES, GENES = "0/DATA/0/matrix", "0/META/COL", "0/META/ROW"


class Gctx:
    """A GCTX file. Opening it checks its shape and reads only the ids; the fields can be iterated over once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as file:
            matrix, samples, genes = (self._dataset(file, name) for name in (MATRIX, f"{SAMPLES}/id", f"{GENES}/id"))
            if matrix.shape != (samples.size, genes.size) or not matrix.size or matrix.dtype.kind not in "iuf":
                found = f"{samples.size:,} × {genes.size:,} ids, but a matrix of {matrix.dtype} in shape {matrix.shape}"
                raise ValueError(f"{path} has {found}. Export it again, as numbers, samples × genes.")
            self.sample_ids, self.gene_ids = _metadata.ids(samples[...].ravel()), _metadata.ids(genes[...].ravel())
        self.sample_fields = self._fields(SAMPLES, len(self.sample_ids))
        self.gene_fields = self._fields(GENES, len(self.gene_ids))

    def fill(self, out: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        """Read the values of some samples and genes into `out`."""
        span = slice(columns.min(), columns.max() + 1)
        picked = slice(None) if (np.diff(columns) == 1).all() else columns - span.start
        order = np.argsort(rows)
        with self._open() as file:
            matrix = file[MATRIX]
            step = block_rows(span.stop - span.start)
            if matrix.chunks and matrix.chunks[0] <= 8 * step:
                step = max(1, step // matrix.chunks[0]) * matrix.chunks[0]  # So that a chunk is unpacked once.
            for targets in np.split(order, np.flatnonzero(np.diff(rows[order] // step)) + 1):
                wanted = rows[targets]
                first, stop = wanted[0], wanted[-1] + 1
                if stop - first <= 4 * len(wanted):
                    block = matrix[first:stop, span][wanted - first if stop - first > len(wanted) else slice(None)]
                else:
                    block = matrix[wanted, span]
                out[targets] = block[:, picked]

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r") as file:
                yield file
        except (BlockingIOError, PermissionError) as error:
            raise ValueError(f"{self.path} is locked ({error}). Close the program that is writing it.") from error
        except (OSError, RuntimeError) as error:
            raise ValueError(f"{self.path} is truncated or damaged ({error}). Download or copy it again.") from error

    def _dataset(self, file: h5py.File, name: str) -> h5py.Dataset:
        dataset = file.get(name)
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise ValueError(f"{self.path} is HDF5 but not GCTX: it has no /{name}. For h5ad, use `anndata.read_h5ad`.")
        # HDF5 serves zeros for whatever was declared and never written.
        if dataset.chunks:
            n_chunks = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
            complete = dataset.id.get_num_chunks() >= n_chunks
        else:
            complete = dataset.id.get_storage_size() >= dataset.nbytes
        if not complete:
            raise ValueError(f"{self.path} declares /{name} as {dataset.shape}, more than it holds. Export it again.")
        return dataset

    def _fields(self, group: str, length: int) -> _metadata.Fields:
        with self._open() as file:
            for name, item in file[group].items():
                # cmapPy writes a field whose name has a slash as a subgroup.
                for key in [name] if isinstance(item, h5py.Dataset) else (f"{name}/{part}" for part in item):
                    if key == "id":
                        continue
                    if (dataset := self._dataset(file, f"{group}/{key}")).size != length:
                        raise ValueError(f"{self.path} has {key!r} of the wrong length. Export it again.")
                    values = dataset[...].ravel().astype(dataset.dtype.newbyteorder("="), copy=False)
                    # Other writers store quantities as text too, so ours marks its labels.
                    yield key, pd.Series(_metadata.labels(values)) if dataset.attrs.get("is_text") else values

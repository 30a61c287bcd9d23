"""The text formats, GCT 1.2 and 1.3."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from scphemd.io._files import block_rows, open_text
from scphemd.io._tables import metadata as _metadata
from scphemd.io._tables.spelling import NOT_A_NUMBER

type Lines = Iterator[tuple[int, str]]


class Gct:
    """A GCT file. Opening it checks its whole shape and keeps the metadata; the numbers take a second pass."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_text(path) as file:
            lines = _lines(file)
            n_genes, n_samples, n_gene_fields, n_sample_fields = self._dimensions(lines)
            self._lead = 1 + n_gene_fields
            self._width = self._lead + n_samples
            self._top = 3 + n_sample_fields
            # Every field takes a byte, and gzip packs about a thousandfold at best.
            if (n_genes + n_sample_fields) * self._width > 1100 * path.stat().st_size:
                raise self._fault(f"declares {n_genes:,} genes × {n_samples:,} samples, more than it can hold")
            top = [self._split(*line) for line in islice(lines, 1 + n_sample_fields)]
            genes = [self._split(*line, keep=self._lead) for line in lines]
        if len(genes) != n_genes:
            raise self._fault(f"declares {n_genes:,} genes but holds {len(genes):,}")
        self.sample_ids = _metadata.ids(top[0][self._lead :])
        self.gene_ids = _metadata.ids(gene[0] for gene in genes)
        self.sample_fields = [(row[0], np.array(row[self._lead :], dtype=object)) for row in top[1:]]
        self.gene_fields = list(zip(top[0][1 : self._lead], np.array(genes, dtype=object).T[1:], strict=True))

    def fill(self, out: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> None:
        """Read the values of some samples and genes into `out`."""
        order = np.argsort(columns)
        wanted, places = set(columns.tolist()), (rows + self._lead).tolist()
        step = block_rows(len(rows))
        with open_text(self.path) as file:
            lines = (line for gene, line in enumerate(islice(_lines(file), self._top, None)) if gene in wanted)
            for start in range(0, len(order), step):
                targets = order[start : start + step]
                block = np.empty((len(targets), len(rows)), dtype=np.float32)
                for values, (number, line) in zip(block, islice(lines, len(targets)), strict=True):
                    fields = self._split(number, line)
                    values[:] = self._numbers(number, [fields[place] for place in places])
                out[:, targets] = block.T

    def _fault(self, problem: str) -> ValueError:
        return ValueError(f"{self.path} {problem}. Download it again, or correct the counts on its second line.")

    def _dimensions(self, lines: Lines) -> list[int]:
        version, counts = (next(lines, (0, ""))[1].replace('"', "").split() for _ in range(2))
        if version not in (["#1.2"], ["#1.3"]):
            start = " ".join(version)[:40]
            raise ValueError(f"{self.path} is neither GCT nor GCTX: it starts with {start!r}, not with #1.2 or #1.3.")
        lengths = (2,) if version == ["#1.2"] else (2, 4)
        if len(counts) not in lengths or not all(count.isdecimal() and len(count) < 19 for count in counts):
            raise self._fault(f"has {' '.join(counts)[:40]!r} where GCT has {lengths[-1]} counts between tabs")
        sizes = [int(count) for count in counts]
        if 0 in sizes[:2]:
            raise self._fault("declares an empty matrix")
        return sizes if len(sizes) == 4 else [*sizes, int(version == ["#1.2"]), 0]

    def _split(self, number: int, line: str, keep: int | None = None) -> list[str]:
        if '"' in line:
            fields = next(csv.reader([line], delimiter="\t"))
        elif keep is not None and line.count("\t") + 1 == self._width:
            return line.split("\t", keep)[:keep]
        else:
            fields = line.split("\t")
        if len(fields) < self._width or any(map(str.strip, fields[self._width :])):
            raise self._fault(f"has {len(fields):,} fields on line {number:,}, but declares {self._width:,}")
        return fields[: keep or self._width]

    def _numbers(self, number: int, cells: list[str]) -> np.ndarray:
        with suppress(ValueError):
            return np.array(cells, dtype=np.float32)
        try:
            return np.array(["nan" if c.strip().casefold() in NOT_A_NUMBER else c for c in cells], dtype=np.float32)
        except ValueError as error:
            remedy = "Write numbers with a decimal point and no thousands separator, and missing values as NA"
            raise ValueError(f"{self.path}, line {number:,}: {error}. {remedy}.") from error


def _lines(file: TextIO) -> Lines:
    return ((number, line.rstrip("\r\n")) for number, line in enumerate(file, 1) if line.strip('\t\r\n "'))

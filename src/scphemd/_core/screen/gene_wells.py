"""The genes that a screen keeps, the wells' differences from their controls, and the noise between replicates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from scphemd._core.common.blocks import row_blocks
from scphemd._core.common.grouped import group_sums

from .effects import Wells

MAX_GENES = 1000
_FLOOR = 0.005  # of a well's mean gene, added before the log
_BLOCK = 2048
_MAX_NOISE_WELLS = 1000  # of the controls, and of the treated
_MAX_PATTERNS, _WELLS_PER_PATTERN = 8, 20
_QUIET = 0.9  # the quantile of the replicates that a lone well must stay under


def choose_genes(signature: np.ndarray) -> np.ndarray:
    """Return the genes to keep, as the types take turns to pick the well-expressed ones that they supply most of."""
    level = signature.mean(axis=1)
    expressed = np.flatnonzero(level > 0)
    supplied = signature[expressed] / (level[expressed] + np.median(level[expressed]))[:, None]
    turns = np.argsort(np.argsort(-supplied, axis=0, kind="stable"), axis=0).min(axis=1)
    return np.sort(expressed[np.argsort(turns, kind="stable")[:MAX_GENES]])


def well_logs(values: np.ndarray) -> np.ndarray:
    """Return natural logs relative to each well's mean gene, which half precision holds to 0.2%. NaN stays NaN."""
    known = ~np.isnan(values)
    level = values.sum(axis=1, where=known, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    return np.log(values / np.where(level > 0, level, np.nan) + _FLOOR).astype(np.float16)


@dataclass(frozen=True)
class GeneWells:
    """One culture's wells, read a block at a time."""

    wells: Wells
    logs: np.ndarray  # of all wells of the screen
    treated: np.ndarray  # rows of `logs`
    controls: np.ndarray

    @cached_property
    def pool_means(self) -> np.ndarray:
        """Return the mean logs of each pool of controls; NaN for a gene that a pool lacks."""
        shape = self.wells.control_pools.max() + 1, self.logs.shape[1]
        sums, counts = np.zeros(shape), np.zeros(shape)
        for rows in row_blocks(len(self.controls), _BLOCK):
            block, pools = self.logs[self.controls[rows]].astype(np.float32), self.wells.control_pools[rows]
            sums += group_sums(np.nan_to_num(block), pools, shape[0])
            counts += group_sums(~np.isnan(block), pools, shape[0])
        return (sums / np.where(counts > 0, counts, np.nan)).astype(np.float32)

    @property
    def levels(self) -> np.ndarray:
        """Return the log of each gene's mean over the pools, which is a mix as each is, or the floor if none has it."""
        known = ~np.isnan(self.pool_means)
        sums = np.exp(self.pool_means, dtype=float).sum(axis=0, where=known)
        return np.log(np.where(known.any(axis=0), sums / known.sum(axis=0).clip(1), _FLOOR))

    def select(self, rows: np.ndarray) -> "GeneWells":
        """Return some treated wells, with their controls."""
        wells = self.wells
        used, pools = np.unique(wells.pools[rows], return_inverse=True)
        kept = np.isin(wells.control_pools, used)
        conditions = np.unique(wells.conditions[rows], return_inverse=True)[1]
        part = Wells(conditions, pools, np.searchsorted(used, wells.control_pools[kept]))
        return GeneWells(part, self.logs, self.treated[rows], self.controls[kept])

    def differences(self, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        """Return some wells' centred logs against their controls, and 0 for a missing gene."""
        values = self.logs[rows].astype(np.float32) - self.pool_means[pools]
        if (missing := np.isnan(values)).any():
            values[missing] = 0
            values -= values.sum(axis=1, keepdims=True) / (~missing).sum(axis=1, keepdims=True).clip(1)
            values[missing] = 0
        return values - values.mean(axis=1, keepdims=True)

    def residuals(self, log_ratios: np.ndarray, supply: np.ndarray) -> tuple[np.ndarray, float]:
        """Return a sample of the wells less the means of their replicates, and its degrees of freedom.

        Wells without replicates count as each other's if they differ from their controls no more than replicates do.
        """
        wells = self.wells
        sizes = np.bincount(wells.control_pools)[wells.control_pools], wells.n_replicates[wells.conditions]
        controls, treated = (
            rows[:: len(rows) // _MAX_NOISE_WELLS + 1] for rows in (np.flatnonzero(size > 1) for size in sizes)
        )
        parts = [
            self.differences(self.controls[controls], wells.control_pools[controls]),
            self.differences(self.treated[treated], wells.pools[treated]) - log_ratios[wells.conditions[treated]],
        ]
        residuals, spare = np.vstack(parts), 1 - 1 / np.r_[sizes[0][controls], sizes[1][treated]]
        lone = np.flatnonzero(wells.n_replicates == 1)
        quiet = _quiet(log_ratios[lone[:: len(lone) // _MAX_NOISE_WELLS + 1]], residuals, spare, supply)
        return np.vstack([residuals, quiet]), spare.sum() + max(len(quiet) - 1, 0)

    def log_ratios(self) -> np.ndarray:
        """Return conditions × genes: the mean logs against the controls, over the wells that have the gene."""
        conditions, order = self.wells.conditions, np.argsort(self.wells.conditions, kind="stable")
        sums = np.zeros((len(self.wells.n_replicates), self.logs.shape[1]), np.float32)
        counts = np.repeat(self.wells.n_replicates[:, None].astype(np.float32), sums.shape[1], axis=1)
        for block in row_blocks(len(order), _BLOCK):
            rows = order[block]
            first, last = conditions[rows[[0, -1]]]
            values = self.differences(self.treated[rows], self.wells.pools[rows])
            sums[first : last + 1] += group_sums(values, conditions[rows] - first, last - first + 1)
            if (missing := np.isnan(self.logs[self.treated[rows]])).any():
                counts[first : last + 1] -= group_sums(missing, conditions[rows] - first, last - first + 1)
        sums /= counts
        return sums

    def project(self, contrasts: np.ndarray) -> list[np.ndarray]:
        """Return the treated and the control wells' readings, which show the noise that genes share."""
        return [
            np.vstack(
                [
                    self.differences(rows[block], pools[block]) @ contrasts.T.astype(np.float32)
                    for block in row_blocks(len(rows), _BLOCK)
                ]
            ).astype(float)
            for rows, pools in ((self.treated, self.wells.pools), (self.controls, self.wells.control_pools))
        ]


def _quiet(lone: np.ndarray, residuals: np.ndarray, spare: np.ndarray, supply: np.ndarray) -> np.ndarray:
    """Return, centred, the `lone` wells that are as close to their controls as the replicates' `residuals`."""
    if not len(residuals):
        return residuals
    # A loss is small beside the noise of all genes, so it is looked for by itself, or it would be learned as noise.
    basis = linalg.orth(supply - supply.mean(axis=0), rcond=1e-6)
    own, usual = (np.c_[(part**2).sum(axis=1), ((part @ basis) ** 2).sum(axis=1)] for part in (lone, residuals))
    quiet = lone[(own <= np.quantile(usual / spare[:, None], _QUIET, axis=0)).all(axis=1)]
    return quiet - quiet.sum(axis=0) / max(len(quiet), 1)


@dataclass(frozen=True)
class GeneNoise:
    """How genes vary between replicates: genes × `patterns` that move together, and each one's own variance."""

    variances: np.ndarray
    weights: np.ndarray
    patterns: np.ndarray
    freedom: float

    @classmethod
    def of(cls, residuals: np.ndarray, freedom: float, supply: np.ndarray) -> "GeneNoise":
        """Learn it from wells × genes, less the means of their replicates."""
        variances = _moderated(residuals, freedom)
        weights = 1 / (variances + 0.3 * np.median(variances) + 1e-4)
        weights /= weights.mean()
        root, n_genes = np.sqrt(weights), len(weights)
        n_patterns = min(_MAX_PATTERNS, int(min(freedom, n_genes) // _WELLS_PER_PATTERN))
        if not n_patterns:
            return cls(variances, weights, np.empty((n_genes, 0)), freedom)
        scaled = residuals * root
        strengths, patterns = linalg.eigh(scaled.T @ scaled, subset_by_index=(n_genes - n_patterns, n_genes - 1))
        by_chance = (scaled**2).sum() / n_genes * (1 + np.sqrt(n_genes / freedom)) ** 2  # Marchenko and Pastur's edge
        # Wells differ in composition too, and that pattern is the very one to be read.
        like_types = ((np.linalg.qr(supply * root[:, None])[0].T @ patterns) ** 2).sum(axis=0)
        patterns = patterns[:, (strengths > 1.5 * by_chance) & (like_types < 0.15)]
        own = _moderated((scaled - scaled @ patterns @ patterns.T) / root, freedom - patterns.shape[1])
        return cls(own, weights, patterns / root[:, None], freedom)


def _moderated(residuals: np.ndarray, freedom: float) -> np.ndarray:
    """Return each gene's variance, drawn towards the mean gene's as if by four more wells."""
    squares = (residuals**2).sum(axis=0, dtype=float)
    return (squares + 4 * squares.mean() / max(freedom, 1)) / (freedom + 4)

"""Changes of composition, read from each gene's change against its controls, in which the platform's factor cancels.

A gene's ratio to its controls is the mean of the types' fold changes, weighted by how much of it each type supplies.
Whatever else a drug does to the genes is left over as misfit, and widens the errors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, optimize

from scphemd._core.common.blocks import row_blocks
from scphemd._core.common.grouped import group_sums

from .changes import Changes, scatter
from .effects import Wells

MAX_GENES = 1000
MIN_SPARE_GENES = 5  # beyond one for each type
_FLOOR = 0.005  # of a well's mean gene, added before the log
# Genes respond in programmes, so real responses imitate a change of composition far better than independent genes
# would. These are factors on the variance. That of a response in all genes is learned for each type from the screen's
# own drugs; it starts from the worst seen on real responses, which counts as a few drugs.
_WORST_INFLATION, _LEAST_INFLATION, _PRIOR_DRUGS = 9.0, 2.5, 5
_OWN_GENES_INFLATION = 2.0
_NOISE_TOLERANCE = 1.15  # some wells are noisier than others
_GAIN_ERROR = 0.1  # of the reading of a complete loss, beyond what the culture's own error explains
_MIN_EXPLAINED = 0.15
_BLOCK = 2048
_MAX_NOISE_WELLS = 1000  # of the controls, and of the treated
_MAX_PATTERNS, _WELLS_PER_PATTERN = 8, 20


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
class Culture:
    """The untreated mix: the types' `shares` of its signal, and genes × types, how much of each gene they supply."""

    shares: np.ndarray
    supply: np.ndarray

    def reader(self, noise: "GeneNoise") -> np.ndarray:
        """Return types × genes: the least squares that turn the genes' ratios into the types' fold changes."""
        design = np.c_[self.supply / self.shares, noise.patterns]
        normal = design.T @ (noise.weights[:, None] * design)
        # The ridge only keeps the matrix invertible: types with one profile get a huge error.
        ridge = 1e-10 * np.trace(normal) * np.eye(len(normal))
        return np.linalg.solve(normal + ridge, design.T * noise.weights)[: len(self.shares)] / self.shares[:, None]


@dataclass(frozen=True)
class GeneNoise:
    """How genes vary between replicates: each one's variance and weight, and genes × `patterns` that move together."""

    variances: np.ndarray
    weights: np.ndarray
    patterns: np.ndarray

    @classmethod
    def of(cls, residuals: np.ndarray, freedom: float, supply: np.ndarray) -> "GeneNoise":
        """Learn it from wells × genes, less the means of their replicates."""
        squares = (residuals**2).sum(axis=0, dtype=float)
        variances = (squares + 4 * squares.mean() / max(freedom, 1)) / (freedom + 4)
        weights = 1 / (variances + 0.3 * np.median(variances) + 1e-4)
        weights /= weights.mean()
        root, n_genes = np.sqrt(weights), len(weights)
        n_patterns = min(_MAX_PATTERNS, int(min(freedom, n_genes) // _WELLS_PER_PATTERN))
        if not n_patterns:
            return cls(variances, weights, np.empty((n_genes, 0)))
        scaled = residuals * root
        strengths, patterns = linalg.eigh(scaled.T @ scaled, subset_by_index=(n_genes - n_patterns, n_genes - 1))
        by_chance = (scaled**2).sum() / n_genes * (1 + np.sqrt(n_genes / freedom)) ** 2  # Marchenko and Pastur's edge
        # Wells differ in composition too, and that pattern is the very one to be read.
        like_types = ((np.linalg.qr(supply * root[:, None])[0].T @ patterns) ** 2).sum(axis=0)
        return cls(variances, weights, patterns[:, (strengths > 1.5 * by_chance) & (like_types < 0.15)] / root[:, None])


class CultureModel:
    """The controls' log levels as a mix of the signature, whose range the platform compresses by a power."""

    def __init__(self, signature: np.ndarray, levels: np.ndarray) -> None:
        self.levels, self.n_types = levels, signature.shape[1]
        typical = np.median(signature.mean(axis=1))
        self.logs = np.log(signature / typical + 0.02)
        # The faintest genes show the background, which does not go when a type does.
        self.signal = (1 - np.exp(np.quantile(levels, 0.02) - levels)).clip(0)[:, None]
        self.first_fit = self.fit(np.empty((0, len(levels))), np.ones(len(levels)), np.r_[np.zeros(self.n_types), 0.8])

    def mix(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shares, and what each type adds to each gene. The parameters are log sizes, then the power."""
        shares = np.exp(parameters[:-1]) / np.exp(parameters[:-1]).sum()
        return shares, np.exp(parameters[-1] * self.logs) * shares

    def culture(self, parameters: np.ndarray) -> Culture:
        """Return the culture that some parameters describe."""
        shares, parts = self.mix(parameters)
        return Culture(shares, self.signal * parts / parts.sum(axis=1, keepdims=True) + (1 - self.signal) * shares)

    @property
    def correlation(self) -> float:
        """Return Pearson's r between the logs of the mix and of the controls."""
        fitted = np.log(self.mix(self.first_fit[0])[1].sum(axis=1))
        return float(np.corrcoef(fitted, self.levels)[0, 1]) if np.ptp(fitted) and np.ptp(self.levels) else 0.0

    def fit(self, losses: np.ndarray, weights: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters, and their covariance both by the model and by the genes' residuals.

        The levels say little through a platform's factors. `losses`, the genes' ratios where a type has plainly fallen,
        say more: no type can lose more than it had, and the genes that it alone supplies fall furthest.
        """
        root = np.sqrt(weights)

        def misfits(parameters: np.ndarray) -> np.ndarray:
            gaps = self.levels - np.log(self.mix(parameters)[1].sum(axis=1))
            design = root[:, None] * self.culture(parameters).supply
            basis, triangle = np.linalg.qr(design) if len(losses) else (design, design)
            rows = [ratios - design @ optimize.nnls(triangle, ratios @ basis)[0] for ratios in losses * root]
            return np.array([gaps - gaps.mean(), *rows])

        def residuals(parameters: np.ndarray, errors: np.ndarray) -> np.ndarray:
            # A flat prior on the shares, as the deviance of exponential sizes, keeps each above 0.
            sizes = parameters[:-1]
            prior = np.sign(sizes) * np.sqrt(2 * (np.expm1(sizes) - sizes).clip(0))
            return np.r_[(misfits(parameters) / errors).ravel(), prior]

        bounds = np.r_[np.full(self.n_types, -12), 0.4], np.r_[np.full(self.n_types, 5), 1.2]
        for _ in range(3):
            errors = np.sqrt((misfits(parameters) ** 2).mean(axis=1, keepdims=True) + 1e-4)
            result = optimize.least_squares(
                residuals, parameters, bounds=bounds, args=(errors,), ftol=1e-6, max_nfev=25
            )
            parameters = result.x
        covariance, (of_genes, of_prior) = np.linalg.pinv(result.jac.T @ result.jac), np.split(result.jac, [-self.n_types])
        scores = (of_genes * result.fun[: len(of_genes), None]).reshape(len(errors), len(root), -1).sum(axis=0)
        return parameters, np.array([covariance, covariance @ (scores.T @ scores + of_prior.T @ of_prior) @ covariance])

    def gain_variance(self, parameters: np.ndarray, covariance: np.ndarray, reader: np.ndarray) -> np.ndarray:
        """Return the relative variance of what a complete loss of each type would read."""

        def readings(trial: np.ndarray) -> np.ndarray:
            return np.einsum("kg,gk->k", reader, self.culture(trial).supply)

        slopes = optimize.approx_fprime(parameters, readings, 1e-5)
        return np.einsum("kp,cpq,kq->ck", slopes, covariance, slopes).max(axis=0) + _GAIN_ERROR**2


@dataclass(frozen=True)
class GeneChanges:
    """The result for one culture. `log2_ratios` is conditions × genes, and `misfit` their unexplained spread."""

    changes: Changes
    culture: Culture
    log2_ratios: np.ndarray
    misfit: np.ndarray
    poor_fit: np.ndarray


@dataclass(frozen=True)
class GeneScreen:
    """One culture's wells, read a block at a time."""

    wells: Wells
    logs: np.ndarray  # of all wells of the screen
    treated: np.ndarray  # rows of `logs`
    controls: np.ndarray
    drugs: np.ndarray  # of the conditions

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
        """Return each gene's mean log in the controls, or the floor if none has it."""
        known = ~np.isnan(self.pool_means)
        sums = self.pool_means.sum(axis=0, where=known, dtype=float)
        return np.where(known.any(axis=0), sums / known.sum(axis=0).clip(1), np.log(_FLOOR))

    def differences(self, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        """Return some wells' centred logs against their controls. A missing gene counts as unchanged."""
        values = self.logs[rows].astype(np.float32) - self.pool_means[pools]
        if (missing := np.isnan(values)).any():
            values[missing] = 0
            values -= values.sum(axis=1, keepdims=True) / (~missing).sum(axis=1, keepdims=True).clip(1)
            values[missing] = 0
        return values - values.mean(axis=1, keepdims=True)

    def residuals(self, log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
        """Return a sample of the wells less the means of their replicates, and its degrees of freedom."""
        wells = self.wells
        sizes = np.bincount(wells.control_pools)[wells.control_pools], wells.n_replicates[wells.conditions]
        controls, treated = (
            rows[:: len(rows) // _MAX_NOISE_WELLS + 1] for rows in (np.flatnonzero(size > 1) for size in sizes)
        )
        parts = [
            self.differences(self.controls[controls], wells.control_pools[controls]),
            self.differences(self.treated[treated], wells.pools[treated]) - log_ratios[wells.conditions[treated]],
        ]
        return np.vstack(parts), (1 - 1 / np.r_[sizes[0][controls], sizes[1][treated]]).sum()

    def log_ratios(self) -> np.ndarray:
        """Return conditions × genes: the mean logs against the controls."""
        conditions, order = self.wells.conditions, np.argsort(self.wells.conditions, kind="stable")
        sums = np.zeros((len(self.wells.n_replicates), self.logs.shape[1]), np.float32)
        for block in row_blocks(len(order), _BLOCK):
            rows = order[block]
            first, last = conditions[rows[[0, -1]]]
            values = self.differences(self.treated[rows], self.wells.pools[rows])
            sums[first : last + 1] += group_sums(values, conditions[rows] - first, last - first + 1)
        sums /= self.wells.n_replicates[:, None]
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


def ratios_of(log_ratios: np.ndarray) -> np.ndarray:
    """Undo the log, but let a gene that a drug induces many times over count only by its log."""
    return np.exp(np.minimum(log_ratios, 1)) * np.maximum(log_ratios, 1)


def gene_changes(screen: GeneScreen, model: CultureModel, counted: np.ndarray) -> GeneChanges:
    """Estimate the changes in share. `counted` is the cells in a unit of each type's signal; 0 leaves it out of all."""
    log_ratios, (parameters, covariance) = screen.log_ratios(), model.first_fit
    genes = GeneNoise.of(*screen.residuals(log_ratios), model.culture(parameters).supply)
    variances, weights = genes.variances, genes.weights
    noise = (1 / screen.wells.n_replicates + screen.wells.control_scale)[:, None]

    found = _read_conditions(log_ratios, noise, model.culture(parameters), genes, counted)
    if len(losses := _plainest_losses(found, log_ratios, screen.drugs)):
        parameters, covariance = model.fit(losses, weights, parameters)
        found = _read_conditions(log_ratios, noise, model.culture(parameters), genes, counted)

    culture = model.culture(parameters)
    reader = culture.reader(genes)
    contrasts = _contrasts(reader, culture.shares * counted)
    spread = scatter(screen.wells, *screen.project(contrasts))
    shape = np.broadcast_to(contrasts**2 @ variances + 1e-30, found["fold"].shape)
    variance, freedom = spread.variance(shape, model.n_types - 1, screen.wells.freedom)
    # The patterns were fitted to these same wells, which flatters them.
    variance /= (1 - genes.patterns.shape[1] / max(screen.wells.freedom, 1)) ** 2
    # Satterthwaite's rule, with as many degrees of freedom for the misfit as there are genes that carry a type.
    between, state = variance * noise + 1e-30, _state_variance(found, screen.drugs)
    carriers = ((contrasts**2).sum(axis=1) ** 2 / (contrasts**4 + 1e-300).sum(axis=1)).clip(
        1, len(weights) - model.n_types
    )
    joint = (between + state) ** 2 / (between**2 / freedom.clip(1) + state**2 / carriers)
    ones = np.ones_like(state)
    changes = Changes(
        change=found["fold"] - 1,
        share=ones,
        treated=variance * spread.treated_scale,
        controls=variance * spread.control_scale,
        state=state,
        freedom=np.where(freedom > 0, joint, 0),
        treated_at_fold=variance * (noise - spread.control_scale * found["fold"].clip(0, 1) ** 2),
        share_variance=ones * model.gain_variance(parameters, covariance, reader),
    )
    log_ratios -= np.log(found["whole"])
    log_ratios /= np.log(2)
    return GeneChanges(changes, culture, log_ratios.astype(np.float16), found["misfit"], found["poor_fit"])


def _contrasts(reader: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return what reads a change in share, to first order: a type's fold less the mean fold."""
    return reader - sizes @ reader / sizes.sum()


def _read_conditions(
    log_ratios: np.ndarray,
    noise: np.ndarray,
    culture: Culture,
    genes: GeneNoise,
    counted: np.ndarray,
) -> dict[str, np.ndarray]:
    """Fit each condition, and return its folds, their variance from misfit, and how poor the fit is."""
    reader, sizes, weights, variances = culture.reader(genes), culture.shares * counted, genes.weights, genes.variances
    squared = _contrasts(reader, sizes) ** 2
    leverage = np.einsum("gk,kg->g", culture.supply, reader).clip(max=0.95)
    n_genes, n_types = culture.supply.shape
    # One product gives the squared residuals' weighted mean, and their sum over each type's own genes.
    summing = np.c_[weights / (n_genes - n_types), (squared / (1 - leverage) ** 2).T].astype(np.float32)
    from_noise = np.r_[weights @ variances / n_genes, squared @ variances]
    single = reader.T.astype(np.float32), culture.supply.T.astype(np.float32), (weights / n_genes).astype(np.float32)

    def fit(block: slice) -> dict[str, np.ndarray]:
        ratios = ratios_of(log_ratios[block])
        folds = ratios @ single[0]
        fitted = folds @ single[1]
        level = (ratios @ single[2])[:, None].astype(float)
        left = ((ratios - fitted) ** 2 @ summing) / level**2
        explained = ((fitted / level.astype(np.float32) - 1) ** 2) @ single[2]
        expected = noise[block] * from_noise
        excess = (left - _NOISE_TOLERANCE * expected).clip(0)
        whole = np.maximum(folds @ sizes / sizes.sum(), 0.05 * level[:, 0])[:, None]
        return {
            "fold": folds / whole,
            "from_all_genes": excess[:, :1] * (squared @ (1 / weights)) * (level / whole).clip(1) ** 2,
            "from_own_genes": excess[:, 1:] * (level / whole).clip(1) ** 2,
            "whole": whole,
            "noise": expected[:, 1:],
            "misfit": np.sqrt(excess[:, 0]),
            "poor_fit": (excess[:, 0] > expected[:, 0] + 0.05**2) & (explained < _MIN_EXPLAINED * excess[:, 0]),
        }

    parts = [fit(block) for block in row_blocks(len(log_ratios), _BLOCK // 8)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _state_variance(found: dict[str, np.ndarray], drugs: np.ndarray) -> np.ndarray:
    """Return the variance that changes of expression add, judged by how far the poorly fitting drugs stray."""
    poor = found["poor_fit"]
    inflation = np.full(found["fold"].shape[1], _WORST_INFLATION)
    if n_drugs := len(np.unique(drugs[poor])):
        scores = (found["fold"][poor] - 1) / np.sqrt(found["from_all_genes"][poor] + 1e-30)
        # The normal distribution whose lower tail is theirs, from quantiles that a few true losses do not move.
        centre = np.median(scores, axis=0)
        spread = 1.4826 * np.median(np.abs(scores - centre), axis=0)
        seen = ((spread - centre / 2).clip(0) ** 2).clip(_LEAST_INFLATION, 2 * _WORST_INFLATION)
        inflation = (n_drugs * seen + _PRIOR_DRUGS * inflation) / (n_drugs + _PRIOR_DRUGS)
    return np.maximum(inflation * found["from_all_genes"], _OWN_GENES_INFLATION * found["from_own_genes"])


def _plainest_losses(found: dict[str, np.ndarray], log_ratios: np.ndarray, drugs: np.ndarray) -> np.ndarray:
    """Return, for each type that plainly falls, the genes' mean ratios in the few conditions where it is plainest."""
    scores = (found["fold"] - 1) / np.sqrt(_state_variance(found, drugs) + found["noise"] + 1e-30)
    scores[found["poor_fit"]] = 0
    losses = {}
    for column, folds in zip(scores.T, found["fold"].T, strict=True):
        plain = np.flatnonzero(column < -4)
        if len(deepest := plain[np.argsort(folds[plain], kind="stable")[:4]]):
            losses[frozenset(deepest)] = ratios_of(log_ratios[deepest].mean(axis=0, dtype=float))
    return np.array(list(losses.values())).reshape(len(losses), log_ratios.shape[1])

"""Changes of composition, read from each gene's change against its controls, in which the platform's factor cancels.

A gene's ratio to its controls is the mean of the types' fold changes, weighted by how much of it each type supplies.
Whatever else a drug does to the genes is left over as misfit, and widens the errors.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
from scipy import sparse

from scphemd._core.common.blocks import map_blocks, row_blocks

from .changes import Changes, scatter
from .culture import Culture, CultureModel, Loss
from .gene_wells import GeneNoise, GeneWells

MIN_SPARE_GENES = 5  # beyond one for each type
# Genes respond in programmes, so real responses imitate a change of composition far better than independent genes
# would. These are factors on the variance. That of a response in all genes is learned for each type from the screen's
# own drugs; it starts from the worst seen on real responses, which counts as a few drugs.
_WORST_INFLATION, _LEAST_INFLATION, _PRIOR_DRUGS = 9.0, 2.5, 5
_OWN_GENES_INFLATION = 2.0
# A fit is poor if its misfit is over the first, and either over the second or hardly matched by composition.
_SLIGHT_MISFIT, _GROSS_MISFIT, _MIN_EXPLAINED = 0.05, 0.5, 0.15
_CHANCE_MISFIT = 3  # standard deviations of what noise leaves, beyond which misfit counts
_FEWEST_RESPONSES = 10  # drugs; with fewer, each would hide its own misfit in the weights
_TYPICAL_CHANGE = 0.1  # in a type's share of the signal
_TAIL_FREEDOM = 30  # real wells have heavier tails than normal ones, however many there are
_DISTINCT_POOL = 3  # standard errors between a share in one pool of controls and in all
_BLOCK = 256


@dataclass(frozen=True)
class Fits:
    """Conditions × types: the `fold` in share, and its variance from noise and from misfit, were genes independent."""

    fold: np.ndarray
    from_noise: np.ndarray
    from_all_genes: np.ndarray
    from_own_genes: np.ndarray
    from_other_types: np.ndarray
    whole: np.ndarray  # the mean fold, by which the others were divided
    misfit: np.ndarray
    poor_fit: np.ndarray

    def inflation(self, drugs: np.ndarray) -> np.ndarray:
        """Judge for each type, by how far the poorly fitting drugs stray, how well a response imitates its loss."""
        if not (n_drugs := len(np.unique(drugs[self.poor_fit]))):
            return np.full(self.fold.shape[1], _WORST_INFLATION)
        scores = (self.fold[self.poor_fit] - 1) / np.sqrt(self.from_all_genes[self.poor_fit] + 1e-30)
        # The normal distribution whose lower tail is theirs, from quantiles that a few true losses do not move.
        centre = np.median(scores, axis=0)
        spread = 1.4826 * np.median(np.abs(scores - centre), axis=0)
        seen = ((spread - centre / 2).clip(0) ** 2).clip(_LEAST_INFLATION, 2 * _WORST_INFLATION)
        return (n_drugs * seen + _PRIOR_DRUGS * _WORST_INFLATION) / (n_drugs + _PRIOR_DRUGS)

    def state_variance(self, inflation: np.ndarray) -> np.ndarray:
        """Return the variance that changes of expression, and of like types, add."""
        return (
            np.maximum(inflation * self.from_all_genes, _OWN_GENES_INFLATION * self.from_own_genes)
            + self.from_other_types
        )


class Reader:
    """The least squares that turn the genes' ratios into the types' folds, with the patterns of noise beside them."""

    def __init__(self, culture: Culture, noise: GeneNoise, counted: np.ndarray, n_wells: float) -> None:
        self.noise, n_types = noise, len(culture.shares)
        self.design = np.c_[culture.supply / culture.shares, noise.patterns]
        normal = self.design.T @ (noise.weights[:, None] * self.design)
        # The ridge only keeps the matrix invertible where types have one profile.
        ridge = 1e-10 * np.trace(normal) * np.eye(len(normal))
        self.solver = np.linalg.solve(normal + ridge, self.design.T * noise.weights)
        self.folds = self.solver[:n_types] / culture.shares[:, None]
        self.culture, self.sizes = culture, culture.shares * counted / (culture.shares @ counted)
        self.contrasts, self.leaks = self._steadied(noise.variances / n_wells)

    def _steadied(self, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what reads each type's change in share, and how far it errs for a unit of each other type's change.

        Types with like profiles would take each other's noise without bound, so the others' changes get a prior.
        """
        shares, identity = self.culture.shares, np.eye(len(self.sizes))
        solver, to_share = self.solver[: len(shares)], (identity - self.sizes) / shares
        prior = _TYPICAL_CHANGE**2 * identity + np.outer(shares, shares) * 1e4
        shrunk = to_share @ np.linalg.solve(prior + (solver * variances) @ solver.T, prior).T
        resolved = solver @ self.design[:, : len(shares)]  # the identity, unless types have one profile
        gains = np.divide(np.diag(shrunk @ resolved), np.diag(to_share), out=np.ones(len(shares)), where=self.sizes < 1)
        unbiased = shrunk / gains.clip(1e-6)[:, None]
        # What rounding and the finite prior leave of a change in all types alike.
        unbiased -= np.outer(unbiased @ shares, np.ones(len(shares)))
        return unbiased @ solver, unbiased @ resolved - to_share

    def response_weights(self, log_ratios: np.ndarray) -> np.ndarray:
        """Return weights that are low for the genes that these conditions change, other than by composition."""
        ratios = ratios_of(log_ratios)
        squares = (ratios - ratios @ self.solver.T @ self.design.T) ** 2
        by_noise = 1 / self.noise.weights
        spread = (squares / squares.mean(axis=1, keepdims=True)).sum(axis=0) + _PRIOR_DRUGS * by_noise / by_noise.mean()
        return 1 / spread / np.mean(1 / spread)

    def fit(self, log_ratios: np.ndarray, n_wells: np.ndarray, pooling: sparse.csr_array | None = None) -> Fits:
        """Fit conditions, or means of them by `pooling`, each with the noise of an effective number of wells."""
        weights, squared, n_types = self.noise.weights, self.contrasts**2, len(self.folds)
        spare = 1 - np.einsum("gk,kg->g", self.design, self.solver).clip(max=0.95)
        # One product gives the squared residuals' weighted mean, and their sum over each type's own genes.
        summing = np.c_[weights / spare.sum(), (squared / spare**2).T]
        chance = _chance_misfit(summing * spare[:, None], self.noise.variances, n_wells)
        contrasts, solver, design, summing, mean = (
            part.astype(np.float32)
            for part in (self.contrasts.T, self.solver.T, self.design.T, summing, weights / weights.sum())
        )

        def fit_block(rows: slice) -> Fits:
            ratios = ratios_of(log_ratios[rows] if pooling is None else pooling[rows] @ log_ratios)
            level = ratios @ mean[:, None]
            ratios /= level
            terms = ratios @ solver
            expected = chance[rows]
            excess = ((ratios - terms @ design) ** 2 @ summing - expected).clip(0)
            explained = (terms[:, :n_types] @ design[:n_types] - 1) ** 2 @ mean
            folds = terms[:, :n_types] / self.culture.shares
            whole = (folds @ self.sizes).clip(0.05)[:, None]
            misfit, unexplained = np.sqrt(excess[:, 0]), explained < _MIN_EXPLAINED * excess[:, 0]
            change = ratios @ contrasts / whole
            from_noise = squared @ self.noise.variances / n_wells[rows, None]
            # Another type's change counts only beyond its own noise.
            moved = np.sqrt((change**2 - 2 * from_noise).clip(0)) * self.culture.shares / (1 - self.culture.shares)
            return Fits(
                fold=1 + change,
                from_noise=from_noise,
                from_all_genes=excess[:, :1] * (squared @ (1 / weights)) / whole.clip(max=1) ** 2,
                from_own_genes=excess[:, 1:] / whole.clip(max=1) ** 2,
                from_other_types=moved.clip(_TYPICAL_CHANGE, 1) ** 2 @ self.leaks.T**2,
                whole=whole * level,
                misfit=misfit,
                poor_fit=(misfit**2 > expected[:, 0] + _SLIGHT_MISFIT**2) & (unexplained | (misfit > _GROSS_MISFIT)),
            )

        return _stacked(list(map_blocks(fit_block, row_blocks(len(n_wells), _BLOCK), "conditions")))


def _chance_misfit(weights: np.ndarray, variances: np.ndarray, n_wells: np.ndarray) -> np.ndarray:
    """Return conditions × sums: how high noise takes sums of the genes' squared ratios, with genes × sums `weights`.

    Noise is normal in the logs, so a ratio has a larger variance than its log, and a long upper tail.
    """
    parts, scale = weights * variances[:, None] + 1e-30, 1 / n_wells[:, None]
    typical, loudest = (np.average(variances[:, None] * np.ones_like(parts), 0, parts**power) for power in (1, 2))
    growth = np.exp((loudest * scale).clip(max=0.5))
    kurtosis = growth**4 + 2 * growth**3 + 3 * growth**2 - 3
    spread = np.sqrt((kurtosis - 1) * (parts**2).sum(axis=0))
    return (parts.sum(axis=0) + _CHANCE_MISFIT * spread) * scale * (1 + typical * scale / 2)


def _stacked[Part: (Fits, Changes)](parts: list[Part], order: np.ndarray | slice = slice(None)) -> Part:
    columns = ([getattr(part, field.name) for part in parts] for field in fields(parts[0]))
    return type(parts[0])(*(np.concatenate(column)[order] for column in columns))


@dataclass(frozen=True)
class Start:
    """The `conditions` whose controls have one mix, its `baseline`, and the relative `variance` of its shares."""

    conditions: np.ndarray
    baseline: np.ndarray | None = None
    variance: np.ndarray | float = 0.0


def _starts(screen: GeneWells, reader: Reader) -> list[Start]:
    """Group the conditions by the mix in their controls, where plates or times differ in it beyond noise."""
    wells, logs = screen.wells, np.nan_to_num(screen.pool_means - screen.levels).astype(np.float32)
    fits = reader.fit(logs, np.bincount(wells.control_pools))
    variance = fits.from_noise + fits.state_variance(np.full(fits.fold.shape[1], _LEAST_INFLATION))
    distinct = ((fits.fold - 1) ** 2 > _DISTINCT_POOL**2 * variance).any(axis=1)
    if len(logs) == 1 or not distinct.any():
        return [Start(np.arange(len(wells.n_replicates)))]
    shape = len(wells.n_replicates), len(logs)
    uses = sparse.csr_array((1 / wells.n_replicates[wells.conditions], (wells.conditions, wells.pools)), shape=shape)
    mixes, groups = np.unique((uses @ np.where(distinct[:, None], fits.fold, 1)).round(6), axis=0, return_inverse=True)
    starts = []
    for group, mix in enumerate(mixes):
        conditions = np.flatnonzero(groups == group)
        used = uses[conditions[:1]].toarray()[0] * distinct
        baseline = 1 + used @ (ratios_of(logs) / fits.whole - 1) if used.any() else None
        starts.append(Start(conditions, baseline, used**2 @ variance / mix.clip(0.01) ** 2))
    return starts


@dataclass(frozen=True)
class GeneChanges:
    """The result for one cell line. `log2_ratios` is conditions × genes, and `misfit` their unexplained spread."""

    changes: Changes
    cultures: list[Culture]
    culture: np.ndarray  # the one that each condition started from
    log2_ratios: np.ndarray
    misfit: np.ndarray
    poor_fit: np.ndarray


def ratios_of(log_ratios: np.ndarray) -> np.ndarray:
    """Undo the log, but let a gene that a drug induces many times over count only by its log."""
    return np.exp(np.minimum(log_ratios, 1)) * np.maximum(log_ratios, 1)


def gene_changes(
    screen: GeneWells, model: CultureModel, counted: np.ndarray, drugs: np.ndarray, trends: sparse.csr_array
) -> GeneChanges:
    """Estimate the changes in share.

    `counted` is the cells in a unit of each type's signal, or 0 to leave it out of the total. Each condition has one of
    the `drugs`, and a row of `trends` that averages it with its lower doses.
    """
    wells, log_ratios, (parameters, covariance) = screen.wells, screen.log_ratios(), model.first_fit
    supply = model.culture(parameters).supply
    noise = GeneNoise.of(*screen.residuals(log_ratios, supply), supply)
    n_wells, weights = 1 / (1 / wells.n_replicates + wells.control_scale), noise.weights
    starts = _starts(screen, Reader(model.culture(parameters), noise, counted, np.median(n_wells)))
    order = np.argsort(np.concatenate([start.conditions for start in starts]))
    start_of = np.repeat(np.arange(len(starts)), [len(start.conditions) for start in starts])[order]

    alone = sparse.eye_array(len(drugs), dtype=np.float32, format="csr")
    n_pooled = 1 / (trends.power(2) @ (1 / wells.n_replicates) + trends @ wells.control_scale)

    def readers_of(noise: GeneNoise) -> list[Reader]:
        cultures = (model.culture(parameters).at(start.baseline, weights) for start in starts)
        return [Reader(culture, noise, counted, np.median(n_wells)) for culture in cultures]

    def fit(readers: list[Reader], n_wells: np.ndarray = n_wells, pooling: sparse.csr_array = alone) -> Fits:
        parts = [
            reader.fit(log_ratios, n_wells[start.conditions], pooling[start.conditions])
            for reader, start in zip(readers, starts, strict=True)
        ]
        return _stacked(parts, order)

    def changes_of(readers: list[Reader], fits: Fits) -> Changes:
        # What single wells do by chance averages out of the misfit, and what the drug does stays.
        pooled = fit(readers, n_pooled, trends.astype(np.float32)) if trends.nnz > len(drugs) else fits
        inflation = fits.inflation(drugs)
        state, trend_state = fits.state_variance(inflation), pooled.state_variance(inflation)
        parts = [
            _changes(
                screen.select(np.flatnonzero(start_of[wells.conditions] == number)),
                reader,
                fits.fold[start.conditions],
                (state[start.conditions], trend_state[start.conditions]),
                model.gain_variance(parameters, covariance, reader.folds, start.baseline, weights) + start.variance,
            )
            for number, (start, reader) in enumerate(zip(starts, readers, strict=True))
        ]
        return _stacked(parts, order)

    fits = fit(readers := readers_of(noise))
    if losses := _plainest_losses(fits, log_ratios, drugs, starts, start_of):
        parameters, covariance = model.fit(losses, weights, parameters)
        fits = fit(readers := readers_of(noise))
    changes = changes_of(readers, fits)

    poor = np.flatnonzero(fits.poor_fit)
    worst = pd.Series(fits.misfit[poor], poor).groupby(drugs[poor]).idxmax().to_numpy()
    if len(worst) >= _FEWEST_RESPONSES:
        # Where the response outweighs the noise, the genes that drugs leave alone say most. Whether a condition fits
        # is still judged on all genes, since those that respond are the first to show it.
        steady = readers_of(replace(noise, weights=readers[0].response_weights(log_ratios[worst])))
        reread = changes_of(steady, replace(fit(steady), poor_fit=fits.poor_fit))
        changes = _stacked([changes, reread], np.arange(len(drugs)) + len(drugs) * fits.poor_fit)

    log_ratios -= np.log(fits.whole)
    log_ratios /= np.log(2)
    cultures = [reader.culture for reader in readers]
    return GeneChanges(changes, cultures, start_of, log_ratios.astype(np.float16), fits.misfit, fits.poor_fit)


def _changes(
    screen: GeneWells,
    reader: Reader,
    fold: np.ndarray,
    states: tuple[np.ndarray, np.ndarray],
    share_variance: np.ndarray,
) -> Changes:
    """Add the variance between wells to the folds of one start, and to their `states` alone and in a trend."""
    wells, noise, n_types, (state, trend_state) = screen.wells, reader.noise, fold.shape[1], states
    n_wells = 1 / (1 / wells.n_replicates + wells.control_scale)
    squared = reader.contrasts**2
    spread = scatter(wells, *screen.project(reader.contrasts))
    shape = np.broadcast_to(squared @ noise.variances + 1e-30, state.shape)
    variance, freedom = spread.variance(shape, n_types - 1, wells.freedom)
    # The weights and patterns were fitted to these same wells, which flatters them.
    variance *= (1 + 3 / (noise.freedom + 4)) / (1 - noise.patterns.shape[1] / max(noise.freedom, 1)) ** 2
    # Satterthwaite's rule, with as many degrees of freedom for the misfit as there are genes that carry a type.
    carriers = (squared.sum(axis=1) ** 2 / (squared**2 + 1e-300).sum(axis=1)).clip(1, squared.shape[1] - n_types)
    between = variance / n_wells[:, None] + 1e-30
    joint = (between + state) ** 2 / (between**2 * (1 / freedom.clip(1) + 1 / _TAIL_FREEDOM) + state**2 / carriers)
    return Changes(
        change=fold - 1,
        share=np.ones_like(state),
        treated=variance * spread.treated_scale,
        controls=variance * spread.control_scale,
        state=state,
        trend_state=trend_state,
        freedom=np.where(freedom > 0, joint, 0),
        # Noise in the genes stays when a type is gone, the controls' too.
        treated_at_fold=between - variance * spread.control_scale * fold.clip(0, 1) ** 2,
        share_variance=np.broadcast_to(share_variance, state.shape),
    )


def _plainest_losses(
    fits: Fits, log_ratios: np.ndarray, drugs: np.ndarray, starts: list[Start], start_of: np.ndarray
) -> list[Loss]:
    """Return, for each type that plainly falls, the genes' mean ratios in the few conditions where it falls most."""
    scores = (fits.fold - 1) / np.sqrt(fits.state_variance(fits.inflation(drugs)) + fits.from_noise + 1e-30)
    scores[fits.poor_fit] = 0
    losses = {}
    for column, folds in zip(scores.T, fits.fold.T, strict=True):
        plain = np.flatnonzero(column < -4)
        if len(deepest := plain[np.argsort(folds[plain], kind="stable")[:4]]):
            deepest = deepest[start_of[deepest] == start_of[deepest[0]]]
            ratios = ratios_of(log_ratios[deepest].mean(axis=0, dtype=float))
            survivors, baseline = (scores[deepest] > -2).all(axis=0), starts[start_of[deepest[0]]].baseline
            losses[frozenset(deepest)] = Loss(ratios / ratios.mean(), survivors, baseline)
    return list(losses.values())

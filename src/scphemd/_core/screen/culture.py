"""How much of each gene each type supplies in the untreated culture, as the platform sees it."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

_GAIN_ERROR = 0.135  # of the reading of a complete loss, beyond what the culture's own error explains
_SURVIVOR_SPREAD = 0.25  # between the folds of the types that a drug does not plainly deplete
FAINT = 0.02  # what is left of a gene or a type when it is gone, and the quantile of genes that show only that


@dataclass(frozen=True)
class Culture:
    """The untreated mix: the types' `shares` of its signal, and genes × types, how much of each gene they supply.

    `log_variance`, genes × types, is that of the log of what each type adds, from the signature's sampling error.
    """

    shares: np.ndarray
    supply: np.ndarray
    log_variance: np.ndarray

    def spurious_information(self, precision: np.ndarray) -> np.ndarray:
        """Return types × types: what sampling error adds to `supply.T @ diag(precision) @ supply`, on average."""
        errors = precision[:, None] * self.supply**2 * self.log_variance
        # What a type seems to supply too much, all seem to supply too little.
        crossed = errors.T @ self.supply
        return np.diag(errors.sum(axis=0)) - crossed - crossed.T + (self.supply.T * errors.sum(axis=1)) @ self.supply

    def folds_of(self, ratios: np.ndarray, root_weights: np.ndarray) -> np.ndarray:
        """Return the types' folds that best give the genes' `ratios`."""
        if np.allclose(ratios, 1):
            return np.ones(len(self.shares))
        return optimize.nnls(root_weights[:, None] * self.supply, root_weights * ratios)[0].clip(FAINT)

    def at(self, folds: np.ndarray) -> "Culture":
        """Return the mix in which the types are `folds` times as large."""
        supply = self.supply * folds / (self.supply @ folds)[:, None]
        return Culture(self.shares * folds / (self.shares @ folds), supply, self.log_variance)


@dataclass(frozen=True)
class Loss:
    """The genes' `ratios` where some types have plainly fallen, which are `survivors`, and the controls' `baseline`."""

    ratios: np.ndarray
    survivors: np.ndarray
    baseline: np.ndarray

    def explain(self, design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the folds, if survivors rise nearly alike, and the residuals that this prior adds."""
        picked = np.eye(len(self.survivors))[self.survivors]
        deviations = picked - picked.sum(axis=0) / max(len(picked), 1)
        stacked = np.vstack([design, deviations / _SURVIVOR_SPREAD])
        folds = optimize.nnls(stacked, np.r_[target, np.zeros(len(picked))])[0]
        # Without this term of the marginal likelihood, an absent type would grow so as to soak up noise.
        free = _SURVIVOR_SPREAD * design @ deviations.T
        volume = np.linalg.slogdet(np.eye(len(picked)) + free.T @ free)[1]
        return folds, np.r_[deviations @ folds / _SURVIVOR_SPREAD, np.sqrt(max(volume, 0))]


class CultureModel:
    """The controls' log levels as a mix of the signature, whose range the platform compresses by a power.

    The `signature` and its sampling variance, `error`, are genes × types.
    """

    def __init__(self, signature: np.ndarray, error: np.ndarray, levels: np.ndarray) -> None:
        self.levels, self.n_types = levels, signature.shape[1]
        typical = np.median(signature.mean(axis=1))
        self.logs = np.log(signature / typical + FAINT)
        self.log_variance = error / (signature + FAINT * typical) ** 2
        # The faintest genes show the background, which does not go when a type does.
        self.signal = (1 - np.exp(np.quantile(levels, FAINT) - levels)).clip(0)[:, None]
        self.first_fit = self.fit([], np.ones(len(levels)), np.r_[np.zeros(self.n_types), 1])

    def mix(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shares, and what each type adds to each gene. The parameters are log sizes, then the power."""
        shares = np.exp(parameters[:-1]) / np.exp(parameters[:-1]).sum()
        return shares, np.exp(parameters[-1] * self.logs) * shares

    def culture(self, parameters: np.ndarray) -> Culture:
        """Return the culture that some parameters describe."""
        shares, parts = self.mix(parameters)
        above = self.signal * parts / parts.sum(axis=1, keepdims=True)
        supply = above + (1 - self.signal) * shares
        return Culture(shares, supply, (parameters[-1] * above / supply) ** 2 * self.log_variance)

    @property
    def correlation(self) -> float:
        """Return Pearson's r between the logs of the mix and of the controls."""
        fitted = np.log(self.mix(self.first_fit[0])[1].sum(axis=1))
        return float(np.corrcoef(fitted, self.levels)[0, 1]) if np.ptp(fitted) and np.ptp(self.levels) else 0.0

    def fit(self, losses: list[Loss], weights: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters, and their covariance both by the model and by the genes' residuals.

        The levels say little through a platform's factors. `losses` say more: no type can lose more than it had, the
        genes that it alone supplies fall furthest, and a gene falls less the more of it the survivors supply.
        """
        root = np.sqrt(weights)

        def misfits(parameters: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            gaps = self.levels - np.log(self.mix(parameters)[1].sum(axis=1))
            culture = self.culture(parameters)
            # A flat prior on the shares, as the deviance of exponential sizes, keeps each above 0.
            sizes = parameters[:-1]
            rows, priors = [gaps - gaps.mean()], [np.sign(sizes) * np.sqrt(2 * (np.expm1(sizes) - sizes).clip(0))]
            for loss, error in zip(losses, errors[1:], strict=True):
                start = culture.folds_of(loss.baseline, root)
                design = root[:, None] * culture.at(start).supply
                basis, triangle = np.linalg.qr(design)
                folds, prior = loss.explain(triangle / error, (root * loss.ratios) @ basis / error)
                rows.append(root * loss.ratios - design @ folds)
                priors.append(prior)
            return np.array(rows), np.concatenate(priors)

        def residuals(parameters: np.ndarray, errors: np.ndarray) -> np.ndarray:
            rows, priors = misfits(parameters, errors)
            return np.r_[(rows / errors).ravel(), priors]

        errors = np.ones((1 + len(losses), 1))
        bounds = np.r_[np.full(self.n_types, -12), 0], np.r_[np.full(self.n_types, 5), np.inf]
        for _ in range(3):
            errors = np.sqrt((misfits(parameters, errors)[0] ** 2).mean(axis=1, keepdims=True) + 1e-6)
            result = optimize.least_squares(
                residuals, parameters, bounds=bounds, args=(errors,), ftol=1e-6, max_nfev=25
            )
            parameters = result.x
        slopes, n_rows = np.asarray(result.jac), len(errors) * len(root)
        covariance, of_prior = np.linalg.pinv(slopes.T @ slopes), slopes[n_rows:]
        scores = (
            (slopes * np.asarray(result.fun).reshape(-1, 1))[:n_rows].reshape(len(errors), len(root), -1).sum(axis=0)
        )
        return parameters, np.array([covariance, covariance @ (scores.T @ scores + of_prior.T @ of_prior) @ covariance])

    def gain_variance(self, parameters: np.ndarray, covariance: np.ndarray, reader: np.ndarray) -> np.ndarray:
        """Return the relative variance of what a types × genes `reader` would make of each type's complete loss."""

        def readings(trial: np.ndarray) -> np.ndarray:
            return np.einsum("kg,gk->k", reader, self.culture(trial).supply)

        slopes = optimize.approx_fprime(parameters, readings)
        return np.einsum("kp,cpq,kq->ck", slopes, covariance, slopes).max(axis=0) + _GAIN_ERROR**2

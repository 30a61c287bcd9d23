"""Read an outcome, its covariates, and the known and new specimens on one footing."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._core.outcomes.kinds import Classes, Numbers, Outcome, Survival
from scphemd._core.stats.views import Makeup
from scphemd._core.transport.emd import cross_emd
from scphemd._data.columns import as_categorical, column, text_array
from scphemd._data.design import complete_column, is_amount, is_known, is_number, matches, unit_column
from scphemd._results import Distances, companion
from scphemd._utils import listed, warn
from scphemd.get._distances import parts_of, read_makeup, stacked_makeup, view_distances
from scphemd.tl._maps.emd import require_emd

MAX_CLASSES, MIN_EVENTS = 50, 3
_EVENT = re.compile("censor|event|dead|death|died|vital|status", re.IGNORECASE)
_FOLLOW_UP = re.compile("surviv|follow|time.?to|^(os|pfs|dfs|rfs|efs)([^a-z]|$)", re.IGNORECASE)


def read_outcome(specimens: AnnData, key: str, event_key: str | None) -> tuple[Outcome, pd.Index]:
    """Return the outcome, and the names of its classes if it has any."""
    if not (known := is_known(values := column(specimens, key, "key"))).all():
        raise ValueError(
            f"The specimens {listed(specimens.obs_names[~known])} have no usable value in `obs[{key!r}]`. Remove them "
            "from `specimens`, and pass them as `new` to predict them."
        )
    if values.nunique() < 2:
        raise ValueError(f"`obs[{key!r}]` is the same for all specimens, so there is nothing to learn.")
    if event_key is not None:
        if not is_number(values) or (values < 0).any():
            raise ValueError(f"With `event_key`, `obs[{key!r}]` must hold times of follow-up: numbers of 0 or more.")
        return Survival(values.to_numpy(dtype=float), _events(specimens, event_key)), pd.Index([])
    if is_amount(values) and values.nunique() > 2:
        _warn_if_censored(specimens, key)
        return Numbers(values.to_numpy(dtype=float)), pd.Index([])
    classes = as_categorical(values).remove_unused_categories() if not is_number(values) else pd.Categorical(values)
    if (n_classes := len(classes.categories)) > MAX_CLASSES or n_classes == len(values):
        raise ValueError(
            f"`obs[{key!r}]` has {n_classes} classes for {len(values)} specimens. Convert it to numbers if it holds "
            f"amounts, or merge it into at most {MAX_CLASSES} classes with replicates."
        )
    return Classes(classes.codes.astype(np.intp), n_classes), classes.categories


def _warn_if_censored(specimens: AnnData, key: str) -> None:
    """Warn of what look like times of follow-up beside a column of events."""
    events = [name for name in specimens.obs if _EVENT.search(str(name)) and specimens.obs[name].nunique() == 2]
    if events and _FOLLOW_UP.search(key):
        warn(
            f"`obs[{key!r}]` is predicted as a plain number, which misreads censored times. If {listed(events)} says "
            "whose follow-up ended in the event, pass it as `event_key`, with 1 for an event."
        )


def _events(specimens: AnnData, name: str) -> np.ndarray:
    values = complete_column(specimens, name, "event_key").astype(object)
    if len(other := values[~values.isin([0, 1])].unique()):
        raise ValueError(
            f"`obs[{name!r}]` (`event_key`) holds {listed(other)}. Make it true or 1 where the event was seen, and "
            "false or 0 where follow-up was censored."
        )
    if "censor" in name.lower():
        warn(f"1 in `obs[{name!r}]` is read as an event. If it means censored, invert it; if not, rename the column.")
    if (events := values.to_numpy(dtype=bool)).sum() < MIN_EVENTS:
        raise ValueError(f"Survival needs at least {MIN_EVENTS} events, and `obs[{name!r}]` has {events.sum()}.")
    return events


def read_covariates(specimens: AnnData, new: AnnData | None, names: list[str]) -> np.ndarray:
    """Return the covariates of the specimens, and then of the `new` ones, as columns of numbers."""
    tables = [specimens] if new is None else [specimens, new]
    columns = [np.empty((sum(table.n_obs for table in tables), 0))]
    for name in names:
        if new is not None and name not in new.obs.columns:
            raise KeyError(f"`new` lacks the covariate `obs[{name!r}]`. Add it, or leave it out of `covariates`.")
        known, *own = (complete_column(table, name, "covariates") for table in tables)
        if is_amount(known):
            if not all(map(is_number, own)):
                raise ValueError(f"`obs[{name!r}]` holds numbers in `specimens`, but not in `new`. Convert it.")
            numbers = np.concatenate([values.to_numpy(dtype=float) for values in (known, *own)])
            columns.append((numbers[:, None] - known.mean()) / known.std())
            continue
        values = pd.concat([part.astype(object) for part in (known, *own)])
        columns.append(np.column_stack([matches(values, level) for level in known.unique()]))
        if len(unseen := values[~columns[-1].any(axis=1)].unique()):
            raise ValueError(
                f"`new` has {listed(unseen)} in `obs[{name!r}]`, whose effect `specimens` cannot show. Remove those "
                "specimens, or leave the column out of `covariates`."
            )
    return np.hstack(columns)


def aligned(new: AnnData, specimens: AnnData) -> AnnData:
    """Return `new` with the subtypes in the order of `specimens`, unless they are another fit's."""
    if not len(companion.shares(new)):
        raise ValueError("`new` holds no specimens. Select at least one.")
    companion.require_same_scale(new, specimens)
    remedy = "Take both from one companion, or pass `ph.tl.project(cells, specimens)`."
    if len(differing := new.var_names.symmetric_difference(specimens.var_names)):
        raise ValueError(f"Only one of `new` and `specimens` has the subtypes {listed(differing)}. {remedy}")
    new = new[:, specimens.var_names]
    own, known = companion.states(new), companion.states(specimens)
    if own is not None and known is not None:
        same = np.array_equal(own.ground_distance, known.ground_distance)
        same = same and companion.fitted_names(new).equals(companion.fitted_names(specimens))
    elif same := own is known:
        grounds = [companion.subtype_distance(table) for table in (new, specimens) if _has_ground(table)]
        same = len(grounds) < 2 or np.allclose(grounds[0], grounds[1], atol=0)
    if not same:
        raise ValueError(f"The states or ground distances of `new` are not those of `specimens`. {remedy}")
    if companion.is_bulk(new) != companion.is_bulk(specimens):
        warn("One of `new` and `specimens` is deconvolved bulk and the other is not, so the score may not carry over.")
    return new


def warn_if_seen(new: AnnData, specimens: AnnData, key: str, unit: str | None) -> None:
    """Warn of new specimens that the model trains on, or whose patients it does."""
    positions = specimens.obs_names.get_indexer_for(new.obs_names) if specimens.obs_names.is_unique else None
    seen = np.zeros(new.n_obs, bool)
    if positions is not None:
        seen = (positions >= 0) & (companion.shares(specimens)[positions] == companion.shares(new)).all(axis=1)
    if (name := unit_column(specimens, unit, key, known=list(specimens.obs.columns))) in new.obs.columns:
        seen |= is_known(new.obs[name]) & np.isin(text_array(new.obs[name]), text_array(specimens.obs[name]))
    if seen.any():
        warn(
            f"The model trains on {listed(new.obs_names[seen])} of `new`, or on other specimens of their patients, so "
            "their predictions validate nothing."
        )


def read_specimens(specimens: AnnData, new: AnnData | None) -> tuple[Makeup, np.ndarray | None]:
    """Return the specimens and then the `new` ones, and their EMDs to the former, as far as both sides allow."""
    has_emd = "emd" in parts_of(specimens) and (new is None or _has_ground(specimens))
    emd = view_distances(specimens, ["emd"])["emd"] if has_emd else None
    if new is None:
        return read_makeup(specimens), emd
    with_means = all(companion.subtype_means(table) is not None for table in (specimens, new))
    makeup = stacked_makeup(specimens, new, with_means=with_means)
    if emd is not None:
        if Distances.matrix.is_in(specimens):
            require_emd(specimens, "predicting new specimens")
        known = companion.bins(specimens)
        emd = np.vstack([emd, cross_emd(makeup.counts[specimens.n_obs :], known.shares, known.ground_distance)])
    return makeup, emd


def _has_ground(specimens: AnnData) -> bool:
    return companion.GROUND_DISTANCE.is_in(specimens)

"""Reading censored times of follow-up."""

import re

import numpy as np
from anndata import AnnData

from scphemd._utils import listed, warn

from .design import complete_column, is_number

MIN_EVENTS = 3
# No value can show that a time is censored. Names only raise the question, and never choose the model.
_EVENT = re.compile("censor|event|dead|death|died|vital|status|relapse|progress", re.IGNORECASE)
_TIME = re.compile("surviv|follow|time|day|week|month|year|^(os|pfs|dfs|rfs|efs)([^a-z]|$)", re.IGNORECASE)


def read_events(specimens: AnnData, key: str, event_key: str | None) -> np.ndarray | None:
    """Say whose follow-up, which lasted `obs[key]`, ended in the event; or return None if nothing is censored."""
    if event_key == "auto":
        _ask_if_censored(specimens, key)
    if event_key is None or event_key == "auto":
        return None
    if not is_number(times := complete_column(specimens, key, "key")) or (times < 0).any():
        raise ValueError(f"With `event_key`, `obs[{key!r}]` must hold times of follow-up: numbers of 0 or more.")
    values = complete_column(specimens, event_key, "event_key").astype(object)
    if len(other := values[~values.isin([0, 1])].unique()):
        raise ValueError(
            f"`obs[{event_key!r}]` (`event_key`) holds {listed(other)}. Make it true or 1 where the event was seen, "
            "and false or 0 where follow-up was censored."
        )
    if "censor" in event_key.lower():
        warn(f"1 in `obs[{event_key!r}]` is read as an event. If it means censored, invert it; if not, rename it.")
    if (events := values.to_numpy(dtype=bool)).sum() < MIN_EVENTS:
        raise ValueError(f"Survival needs at least {MIN_EVENTS} events, and `obs[{event_key!r}]` has {events.sum()}.")
    return events


def _ask_if_censored(specimens: AnnData, key: str) -> None:
    obs = specimens.obs
    if not isinstance(key, str) or key not in obs.columns or not is_number(obs[key]) or not _TIME.search(key):
        return
    events = [name for name in obs.columns if name != key and _EVENT.search(str(name)) and obs[name].nunique() == 2]
    # The planned visits of a time course recur with either value. Times of follow-up seldom do.
    events = [name for name in events if (obs[name].groupby(obs[key]).nunique() == 2).mean() < 0.5]
    events.sort(key=lambda name: "censor" in str(name).lower())  # such a column is more often the event's opposite
    if events and obs[key].nunique() > 2:
        raise ValueError(
            f"`obs[{key!r}]` looks like times of follow-up, which a plain number would misread. If {listed(events)} "
            f"says whose ended in the event, pass `event_key={events[0]!r}`, with 1 for an event and 0 for censoring. "
            "If no time is censored, pass `event_key=None`."
        )

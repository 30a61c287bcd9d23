"""Doses and times, in one unit wherever they can be converted."""

import re

import numpy as np
import pandas as pd

from scphemd._utils import listed

type Units = dict[str, tuple[str, float]]

_PREFIXES = {"f": 1e-9, "p": 1e-6, "n": 1e-3, "u": 1.0, "m": 1e3, "": 1e6}
DOSE_UNITS: Units = {
    **{prefix + molar: ("µM", factor) for prefix, factor in _PREFIXES.items() for molar in ("m", "molar", "mol/l")},
    **{f"{prefix}g/ml": ("µg/mL", factor) for prefix, factor in _PREFIXES.items()},
    **{f"{prefix}g/l": ("µg/mL", 1e-3 * factor) for prefix, factor in _PREFIXES.items()},
    **{f"{prefix}g/ul": ("µg/mL", 1e3 * factor) for prefix, factor in _PREFIXES.items()},
}
TIME_UNITS: Units = {
    name: ("h", factor)
    for names, factor in {
        "s sec second seconds": 1 / 3600,
        "m min mins minute minutes": 1 / 60,
        "h hr hrs hour hours": 1.0,
        "d day days": 24.0,
        "w wk week weeks": 168.0,
    }.items()
    for name in names.split()
}
SAME_DOSE = 1.03  # LINCS writes one dose as 0.04 and 0.041, or as 0.12 and 0.123


def quantities(values: pd.Series, units: pd.Series | None, known: Units) -> tuple[np.ndarray, np.ndarray]:
    """Return numbers, NaN if missing, and their units, "" if there is none. A value may be text such as "10 nM"."""
    written = np.full(len(values), "", object) if units is None else units.astype(object).fillna("").to_numpy()
    if pd.api.types.is_timedelta64_dtype(values.dtype):
        numbers, written = values.dt.total_seconds().to_numpy() / 3600, np.full(len(values), "h", object)
    elif pd.api.types.is_numeric_dtype(values.dtype):
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, texts = pd.factorize(values.astype(object).fillna("").astype(str).str.strip())
        parts = pd.Series(texts).str.extract(r"^(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)?\s*(?(1)([^\d,.]*))$")
        if (unread := parts[0].isna() & (texts != "")).any():
            raise ValueError(
                f"`obs[{values.name!r}]` holds {listed(texts[unread])}. Give numbers, or text like '5 nM' or '6 h'."
            )
        numbers, inline = parts[0].to_numpy(dtype=float)[codes], parts[1].fillna("").to_numpy(dtype=object)[codes]
        written = np.where(inline != "", inline, written)
    numbers = np.where(numbers == -666, np.nan, numbers)  # LINCS's missing value
    if (invalid := (numbers < 0) | np.isinf(numbers)).any():
        raise ValueError(f"`obs[{values.name!r}]` holds {listed(numbers[invalid], 3)}. Give amounts, not their logs.")
    codes, names = pd.factorize(written)
    converted = [known.get(_abbreviated(str(name)), (str(name).strip(), 1.0)) for name in names]
    new_names, factors = zip(*converted, strict=True)
    return numbers * np.array(factors)[codes], np.where(np.isnan(numbers), "", np.array(new_names, object)[codes])


def _abbreviated(unit: str) -> str:
    return re.sub(
        r"^(?:(μ|micro)|(m)illi|(n)ano|(p)ico)", lambda match: "u" if match[1] else match[0][0], unit.strip().casefold()
    )


def merge_rounded(doses: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Within each series, replace doses that differ only by rounding with the lowest of them."""
    order = np.lexsort((doses, series))
    merged, lowest, current = np.empty(len(doses)), np.nan, -1
    for row, dose, own in zip(order.tolist(), doses[order].tolist(), series[order].tolist(), strict=True):
        if own != current or not dose <= lowest * SAME_DOSE:
            lowest, current = dose, own
        merged[row] = lowest
    return merged

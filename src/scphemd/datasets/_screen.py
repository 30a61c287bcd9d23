"""An L1000-like drug screen on the simulated cell line."""

from itertools import combinations

import numpy as np
import pandas as pd
from anndata import AnnData

from scphemd._utils import check_count, check_nonnegative

from ._cell_line import subpopulation_profiles

# Each subpopulation's share of the untreated culture.
_CULTURE = {"S1": 0.33, "S2": 0.27, "S3": 0.20, "S4": 0.1499, "S5": 0.05, "S6": 0.0001}
_RESISTANT, _UNDETECTABLE = "S3", "S6"
_KILLABLE = [code for code, name in enumerate(_CULTURE) if name not in (_RESISTANT, _UNDETECTABLE)]
_KILL = -0.9

_DOSES = np.array([0.04, 0.12, 0.37, 1.11, 3.33, 10.0])
_KINDS = ("single", "double", "partial", "state", "inert")
_N_LANDMARKS = 978
# Measured on L1000 against RNA-seq of the same five lines: the spread of a gene's factor, and at that spread how much
# of a difference between lines is lost, on average and from gene to gene.
_MEASURED_PLATFORM, _COMPRESSION, _COMPRESSION_SPREAD = 1.2, 0.35, 0.3
_N_PROGRAMMES = 5
_N_REPLICATES = 3
_DRUGS_PER_PLATE = 14
_N_VEHICLE_WELLS = 12
_WELL_NAMES = np.array([f"{row}{number:02}" for row in "ABCDEFGH" for number in range(1, 13)])


def screen(
    n_drugs: int = 28,
    *,
    n_genes: int = 2000,
    composition_noise: float = 0.1,
    noise: float = 0.15,
    plate_effect: float = 0.05,
    platform_effect: float = _MEASURED_PLATFORM,
    response: float = 0.5,
    side_response: float = 0.15,
    rng: int | np.random.Generator = 0,
) -> AnnData:
    """Simulate an L1000-like drug screen on the cell line of :func:`cell_line`.

    The culture holds 33% S1, 27% S2, 20% S3, 15% S4, 5% S5 and 0.01% S6. No drug harms S3, which is resistant, or S6,
    which is too rare for anyone to know. In turn, the drugs kill one of the other subpopulations, kill two, remove 40%
    to 75% of one, change only the expression of genes, or do nothing. Effects follow a Hill curve over six doses from
    0.04 to 10 µM. Each dose is in three wells, on different plates, and each plate has 12 wells of DMSO.

    A well is a mix of the mean profiles of the subpopulations' cells, as the platform sees them. As real drugs do,
    those that kill also change the expression of the survivors. All kinds of variation are standard deviations of a
    natural log.

    Parameters
    ----------
    n_drugs
        Number of drugs. With 16 or more, each of S1, S2, S4 and S5 has a drug that kills it alone.
    n_genes
        Number of genes of the cell line, of which a random 978 are measured, or all if there are fewer.
    composition_noise
        Variation of each subpopulation's size from well to well.
    noise
        Variation of each gene from well to well.
    plate_effect
        Variation of each gene from plate to plate.
    platform_effect
        Variation of a factor on each gene that all wells share, and the single cells do not. The default is that of
        L1000. In proportion to it, differences in expression shrink: by default to 0.65 of their log, give or take 0.3.
    response
        Variation of the genes under the full dose of a drug that changes only expression.
    side_response
        The same for a drug that also removes cells.
    rng
        Seed or generator. The same seed and `n_genes` give the same cell line as :func:`cell_line`.

    Returns
    -------
    Wells × genes on a log2 scale, as from :func:`scphemd.io.read_lincs`, with the truth in these slots.

    `obsm["true_fractions"]`, `obsm["true_rna_fractions"]`, `uns["true_groups"]`
        Wells × subpopulations, and their labels. Shares of cells and of RNA are equal here.
    `obsm["true_susceptibility"]`
        Wells × subpopulations: the susceptibility of the well's condition, without any noise.
    `uns["true_kills"]`
        The `perturbation`, `dose` and `subpopulation` wherever that `susceptibility` is -0.9 or lower.
    `uns["true_state_only"]`
        The drugs that change only expression.
    `uns["true_resistant"]`, `uns["true_undetectable"]`
        The names of those two subpopulations.

    Examples
    --------
    >>> import scphemd as ph
    >>> bulk = ph.datasets.screen(4)
    >>> bulk.shape, bulk.uns["scale"]
    ((108, 978), 'log2')
    >>> bulk.uns["true_kills"].groupby("perturbation")["subpopulation"].unique().map(sorted).to_dict()
    {'drug_1': ['S1'], 'drug_2': ['S1', 'S2']}
    """
    check_count("n_drugs", n_drugs)
    spreads = {
        "composition_noise": composition_noise,
        "noise": noise,
        "plate_effect": plate_effect,
        "platform_effect": platform_effect,
        "response": response,
        "side_response": side_response,
    }
    for argument, value in spreads.items():
        check_nonnegative(argument, value)
    rng = np.random.default_rng(rng)
    # The profiles are drawn first, as in `cell_line`.
    profiles = subpopulation_profiles(n_genes, rng)
    panel = profiles.iloc[np.sort(rng.permutation(n_genes)[:_N_LANDMARKS])]

    culture = np.array(list(_CULTURE.values()))
    # A row for each drug and dose, and a last one for the vehicle.
    survival = np.vstack([*(_survival(drug, rng) for drug in range(n_drugs)), np.ones(len(culture))])
    expected = _shares(survival * culture)
    susceptibility = (expected - expected[-1]) / (expected + expected[-1])
    conditions = _conditions(n_drugs)
    rows, places = _layout(n_drugs, rng)
    obs = conditions.iloc[rows].set_axis(places.index).join(places)

    fractions = _shares(expected[rows] * rng.lognormal(0, composition_noise, (len(rows), len(culture))))
    plates = places["plate"].cat.codes.to_numpy()
    logs = np.log(fractions @ _as_measured(panel.to_numpy(), platform_effect, rng).T)
    state_only = np.flatnonzero(np.arange(n_drugs) % len(_KINDS) == _KINDS.index("state"))
    programmes = rng.normal(size=(_N_PROGRAMMES, len(panel)))
    for drug in state_only:
        wells = rows // len(_DOSES) == drug
        logs[wells] += response * _response(programmes, rng)[rows[wells] % len(_DOSES)]
    logs += rng.normal(0, plate_effect, (plates.max() + 1, len(panel)))[plates] + rng.normal(0, noise, logs.shape)
    for drug in np.arange(n_drugs):
        if _KINDS[drug % len(_KINDS)] not in ("state", "inert"):
            wells = rows // len(_DOSES) == drug
            logs[wells] += side_response * _response(programmes, rng)[rows[wells] % len(_DOSES)]

    return AnnData(
        (logs / np.log(2)).astype(np.float32),
        obs=obs,
        var=pd.DataFrame({"landmark": True}, index=panel.index),
        obsm={
            "true_fractions": fractions,
            "true_rna_fractions": fractions.copy(),
            "true_susceptibility": susceptibility[rows],
        },
        uns={
            "scale": "log2",
            "true_groups": np.array(list(_CULTURE), dtype=object),
            "true_kills": _kills(conditions, susceptibility),
            "true_state_only": np.array([f"drug_{drug + 1}" for drug in state_only], dtype=object),
            "true_resistant": _RESISTANT,
            "true_undetectable": _UNDETECTABLE,
        },
    )


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / sizes.sum(axis=1, keepdims=True)


def _as_measured(profiles: np.ndarray, platform_effect: float, rng: np.random.Generator) -> np.ndarray:
    """Return genes × subpopulations with a factor on each gene, and with their range compressed."""
    logs, strength = np.log(profiles), min(platform_effect / _MEASURED_PLATFORM, 1)
    levels = np.median(logs, axis=1, keepdims=True)
    slopes = 1 - strength * rng.normal(_COMPRESSION, _COMPRESSION_SPREAD, levels.shape)
    compressed = levels - strength * _COMPRESSION * (levels - levels.mean())
    return np.exp(compressed + slopes.clip(0) * (logs - levels) + rng.normal(0, platform_effect, levels.shape))


def _response(programmes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return doses × genes: a log response of spread 1 at full dose, half of it in programmes that drugs share."""
    shared = rng.normal(size=len(programmes)) @ programmes / np.sqrt(len(programmes))
    own = rng.laplace(0, np.sqrt(0.5), programmes.shape[1])
    return np.outer(_potency(rng), (shared + own) / np.sqrt(2))


def _potency(rng: np.random.Generator) -> np.ndarray:
    """Return the part of a drug's full effect at each dose."""
    half_dose, slope = 10 ** rng.uniform(-1.3, 0), rng.uniform(2, 4)
    return 1 / (1 + (half_dose / _DOSES) ** slope)


def _survival(drug: int, rng: np.random.Generator) -> np.ndarray:
    """Return doses × subpopulations: the share of the cells that a drug leaves alive."""
    turn, position = divmod(drug, len(_KINDS))
    kind = _KINDS[position]
    choices = list(combinations(_KILLABLE, {"double": 2, "state": 0, "inert": 0}.get(kind, 1)))
    survival = np.ones((len(_DOSES), len(_CULTURE)))
    for target in choices[turn % len(choices)]:
        greatest_loss = rng.uniform(0.4, 0.75) if kind == "partial" else 1
        survival[:, target] -= greatest_loss * _potency(rng)
    return survival


def _conditions(n_drugs: int) -> pd.DataFrame:
    """Return the metadata of each drug and dose, and last of the vehicle."""
    numbers = np.repeat(np.arange(1, n_drugs + 1), len(_DOSES))
    table = pd.DataFrame(
        {
            "cell_line": "SIM",
            "perturbation": [*(f"drug_{number}" for number in numbers), "DMSO"],
            "perturbation_id": [*(f"SIM-{number:05}" for number in numbers), "DMSO"],
            "perturbation_type": ["trt_cp"] * len(numbers) + ["ctl_vehicle"],
            "dose": [*np.tile(_DOSES, n_drugs), np.nan],
            "dose_unit": ["um"] * len(numbers) + [None],
            "time": 24.0,
            "time_unit": "h",
        }
    )
    return table.astype(dict.fromkeys(table.columns.drop(["dose", "time"]), "category"))


def _layout(n_drugs: int, rng: np.random.Generator) -> tuple[np.ndarray, pd.DataFrame]:
    """Return each well's row of the conditions, and its plate and place."""
    vehicle, per_plate = n_drugs * len(_DOSES), _DRUGS_PER_PLATE * len(_DOSES)
    rows, plates, wells = [], [], []
    for number, start in enumerate(range(0, vehicle, per_plate), 1):
        content = rng.permutation([*range(start, min(start + per_plate, vehicle)), *[vehicle] * _N_VEHICLE_WELLS])
        for replicate in range(1, _N_REPLICATES + 1):
            rows += content.tolist()
            plates += [f"SIM{number:03}_X{replicate}"] * len(content)
            wells += _WELL_NAMES[: len(content)].tolist()
    names = [f"{plate}:{well}" for plate, well in zip(plates, wells, strict=True)]
    return np.array(rows), pd.DataFrame({"plate": plates, "well": wells}, index=names, dtype="category")


def _kills(conditions: pd.DataFrame, susceptibility: np.ndarray) -> pd.DataFrame:
    rows, columns = np.nonzero(susceptibility <= _KILL)
    return pd.DataFrame(
        {
            "perturbation": conditions["perturbation"].to_numpy(dtype=str)[rows],
            "dose": conditions["dose"].to_numpy()[rows],
            "subpopulation": np.array(list(_CULTURE))[columns],
            "susceptibility": susceptibility[rows, columns],
        },
        index=pd.RangeIndex(len(rows)).astype(str),
    )

"""Score the default analysis on screens mixed from real L1000 wells, and on two real plates. Prints Markdown tables.

The model was chosen with sight of these wells and of both plates' responses.
"""

import warnings

import numpy as np
import pandas as pd
from common import markdown
from real_screens import (
    CULTURE,
    PLATES,
    class_rates,
    hidden_status,
    mixed_screen,
    plate_responses,
    pure_culture,
    rates,
    real_plate,
    table,
)

import scphemd as ph


def other_culture(seed, n_lines):
    """Deal the shares to other lines."""
    rng = np.random.default_rng(seed)
    return dict(zip(rng.permutation(list(CULTURE))[:n_lines].tolist(), list(CULTURE.values()), strict=False))


def plate_calls(line):
    """Count the calls on a plate of a single line, in which no drug can change the mix of lines."""
    effects = ph.tl.susceptibility(ph.tl.deconvolve(real_plate(line), table("l1000/reference.tsv")))
    called = effects.to_df("depleted").any(axis=1)
    return {
        "conditions": effects.n_obs,
        "depleted": called.mean(),
        "killed": effects.layers["killed"].any(axis=1).mean(),
        "poor fit": effects.obs["poor_fit"].mean(),
        "absent lines called resistant": (ph.get.resistance(effects)["status"].drop(line) == "resistant").sum(),
    }


def main():
    warnings.simplefilter("ignore")
    strong, mcf7 = table("l1000/responses.tsv.gz"), plate_responses("MCF7")
    settings = {
        "Standard": lambda seed: {},
        "Four lines in other shares; the other responses": lambda seed: {
            "culture": other_culture(seed, 4),
            "responses": strong.iloc[:, 1::2],
        },
        "Other shares; MCF-7 responses, 479 genes": lambda seed: {
            "culture": other_culture(seed, 5),
            "responses": mcf7.iloc[:, mcf7.shape[1] // 2 :],
        },
        "Responses at 0.3 of their strength": lambda seed: {"responses": 0.3 * strong},
        "One well at each of six doses; the top dose": lambda seed: {"series": True},
        "A quarter survives, in place of half": lambda seed: {"survivals": (0, 0.25)},
        "Only partial losses: a fifth survives": lambda seed: {"survivals": (0.2,)},
        "Only partial losses: a quarter survives": lambda seed: {"survivals": (0.25,)},
        "Losses come with an MCF-7 response": lambda seed: {"responses": mcf7, "both": 1},
        "Losses come with a strong A375 response": lambda seed: {"both": 1},
    }
    scores = {name: rates(mixed_screen(seed, **of(seed)) for seed in range(5)) for name, of in settings.items()}
    print(markdown(pd.DataFrame(scores).T.rename_axis("Screen")), end="\n\n")
    print(markdown(pd.DataFrame({line: plate_calls(line) for line in PLATES}).T.rename_axis("Plate"), 3))
    hidden = pd.DataFrame([hidden_status(seed, line) for seed in range(5) for line in CULTURE])
    print("\nLines whose only killer has a strong response:", hidden.value_counts().to_dict())
    classes = {
        f"{n_members} drugs, {'half a response in common' if alike else 'their own responses'}": pd.DataFrame(
            [class_rates(seed, n_members, alike=alike) for seed in range(5)]
        ).mean()
        for n_members in (8, 20)
        for alike in (False, True)
    }
    print("", markdown(pd.DataFrame(classes).T.rename_axis("A class that removes one line")), sep="\n")
    pure = pure_culture()
    print("\nA pure culture:", ph.get.resistance(pure)["status"].value_counts().to_dict())
    print(f"Its entropy changes in {(pure.obs['entropy_qvalue'] <= 0.05).sum()} of {pure.n_obs} conditions.")


if __name__ == "__main__":
    main()

"""The spread of a fluorescence channel around zero, which sets the scale of its arcsinh transform."""

import numpy as np

MIN_NEGATIVE = 20
COFACTOR_IN_SD = 4  # on a normal peak at 0. The transform splits such a peak if the cofactor is under 1 SD.


def estimate_cofactor(values: np.ndarray) -> float:
    """Return twice the size of the 5th percentile of the negative values, or NaN if there are too few.

    The logicle transform takes the width of its linear part from the same percentile (Parks et al. 2006).
    """
    negative = values[(values < 0) & np.isfinite(values)]
    return -2 * float(np.quantile(negative, 0.05)) if len(negative) >= MIN_NEGATIVE else np.nan

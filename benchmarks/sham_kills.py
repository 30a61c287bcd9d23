"""How often a kill is called among untreated wells: triplicates of real DMSO wells, taken out of the controls."""

import warnings

import pandas as pd
from common import markdown
from shams import ROUTES, dmso_wells, sham_rates

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rates = {", ".join(route): sham_rates(dmso_wells(*route), 1000) for route in ROUTES}
    print(markdown(pd.DataFrame(rates).T.rename_axis("Signature, method"), 3))

import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that SCPHEMD_DATA names."""
    named = os.environ.get("SCPHEMD_DATA")
    folder = Path(named) if named else Path(__file__).parents[2] / "shared" / "data"
    if (folder / "cohorts").is_dir():
        return folder
    if named:
        pytest.fail(f"SCPHEMD_DATA={named} is not a folder with cohorts/ in it; correct or unset it.")
    pytest.skip("real data: SCPHEMD_DATA is not set")

"""Finding the patient or animal that gave several specimens."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from scphemd._data.design import read_units

PEOPLE = np.repeat(list("abcdefghij"), 3)


def visits(**columns):
    return AnnData(obs=pd.DataFrame({"arm": np.repeat(["x", "y"], 15), **columns}).rename(index=str))


@pytest.mark.parametrize("name", ["donor", "PatientID", "patientid", "mouse_no", "subject.subjectGuid", "USUBJID"])
def test_a_column_that_is_called_a_unit_is_taken(name):
    specimens = visits(**{name: PEOPLE})
    assert read_units(specimens, "auto", "arm").tolist() == np.repeat(range(10), 3).tolist()
    assert read_units(specimens, None, "arm") is None


def test_other_columns_are_not_taken():
    specimens = visits(donor_sex=list("fm") * 15, patient=range(30), animal="mouse", drug_dose=PEOPLE)
    assert read_units(specimens, "auto", "arm") is None
    assert read_units(specimens, "patient", "arm") is None


def test_a_column_that_only_looks_like_a_unit_is_asked_about():
    specimens = visits(who=PEOPLE)
    with pytest.raises(ValueError, match="unit='who'"):
        read_units(specimens, "auto", "arm")
    assert read_units(specimens, "who", "arm").max() == 9
    assert read_units(visits(who=np.roll(PEOPLE, 1)), "auto", "arm") is None


def test_two_units_must_agree():
    assert read_units(visits(donor=PEOPLE, patient=np.char.upper(PEOPLE)), "auto", "arm").max() == 9
    with pytest.raises(ValueError, match="disagree"):
        read_units(visits(donor=PEOPLE, patient=np.roll(PEOPLE, 1)), "auto", "arm")


def test_a_missing_unit_is_its_own_unless_the_column_was_named():
    specimens = visits(donor=[None, None, *PEOPLE[2:]])
    assert read_units(specimens, "auto", "arm").max() == 11
    with pytest.raises(ValueError, match="no usable value"):
        read_units(specimens, "donor", "arm")

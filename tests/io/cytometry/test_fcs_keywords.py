"""Keywords in every form that the standard allows or instruments write, and the compensation that rests on them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scphemd as ph
from scphemd.io._cytometry.fcs import describe

SPILL = np.array([[1, 0.3], [0.1, 1]])
MATRIX = "2,FITC-A,PE-A,1,0.3,0.1,1"
TRUE = np.array([[1000.0, 0], [0, 1000], [500, 500]])


def write(path, values, extra=(), *, delimiter="/", supplement=(), code="<f4", raw="", lead=True, without=()):
    values = np.asarray(values).astype(code)
    keywords = {"$BYTEORD": "4,3,2,1" if code[0] == ">" else "1,2,3,4", "$MODE": "L", "$TOT": len(values)}
    keywords |= {"$DATATYPE": {"f4": "F", "f8": "D"}.get(code[1:], "I"), "$PAR": values.shape[1]}
    for n, name in enumerate(["FITC-A", "PE-A", "APC-A"][: values.shape[1]], 1):
        keywords |= {f"$P{n}N": name, f"$P{n}B": 8 * values.itemsize, f"$P{n}R": 65536, f"$P{n}E": "0,0"}

    def segment(pairs):
        return "".join(str(part).replace(delimiter, 2 * delimiter) + delimiter for pair in pairs for part in pair)

    second = (delimiter * lead + segment(dict(supplement).items())).encode() if supplement else b""
    end = 2047 + values.nbytes
    keywords |= {"$BEGINDATA": 2048, "$ENDDATA": end} | dict(extra)
    keywords |= {"$BEGINSTEXT": end + 1, "$ENDSTEXT": end + len(second)} if second else {}
    text = (delimiter + raw + segment(pair for pair in keywords.items() if pair[0] not in without)).encode()
    header = "FCS3.1    " + "".join(f"{n:8}" for n in (58, 57 + len(text), 2048, end, 0, 0))
    path.write_bytes((header.encode() + text).ljust(2048) + values.tobytes() + second)
    return path


def population(seed, n=2000):
    """Negative, single and double positive cells, with a detector's noise."""
    rng = np.random.default_rng(seed)
    return rng.lognormal(8, 0.5, (n, 2)) * (rng.random((n, 2)) < 0.3), rng.normal(0, 30, (n, 2))


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_valid_file_reads_back(tmp_path_factory, data):
    delimiter = data.draw(st.sampled_from("/|\\\f\r\t*!^]@,"))
    word = st.text("abµγ $/|\\*,", max_size=6).map(lambda text: f"m{text}".strip())
    labels = {f"$P{n}S": f"{n}{data.draw(word)}" for n in (1, 2)}
    others = data.draw(st.dictionaries(word.map(lambda key: key.replace(delimiter, "")), word, max_size=3))
    pairs = data.draw(st.permutations([*labels.items(), *others.items(), ("$SPILLOVER", MATRIX)]))
    pairs = [(key.lower() if data.draw(st.booleans()) else key, value) for key, value in pairs]
    cut, code = data.draw(st.integers(0, len(pairs))), data.draw(st.sampled_from(["<f4", ">f4", ">f8", "<u2", ">u4"]))
    path = tmp_path_factory.getbasetemp() / "any.fcs"
    form = {"delimiter": delimiter, "supplement": pairs[cut:], "code": code, "lead": data.draw(st.booleans())}
    write(path, TRUE @ SPILL, pairs[:cut], **form)
    assert [one.column.label for one in describe(path, 0).parameters] == list(labels.values())
    np.testing.assert_allclose(ph.io.read_fcs(path).X, TRUE, atol=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_files_are_read_or_refused_by_name(tmp_path):
    path = write(tmp_path / "a.fcs", TRUE @ SPILL, {"$SPILLOVER": MATRIX}, supplement={"$P1S": "CD3"})
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for size in [*range(0, 2048, 37), *range(2048, len(whole) - 1)]:
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"a\.fcs"):
            ph.io.read_fcs(path)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(320)] = rng.choice(list(b"/09-, \0\xff"))
        path.write_bytes(damaged)
        try:
            assert ph.io.read_fcs(path).n_obs <= 3
        except ValueError as error:
            assert "a.fcs" in str(error)


def test_doubled_delimiters(tmp_path):
    extra = {"$P1S": "Dump|CD14", "$P2S": "CD4", "FOLDER": "runs|", "$SPILLOVER": MATRIX}
    cells = ph.io.read_fcs(write(tmp_path / "a.fcs", TRUE @ SPILL, extra, delimiter="|"))
    assert cells.to_df().iloc[0].to_dict() == pytest.approx({"Dump|CD14": 1000, "CD4": 0}, abs=1e-3)


def test_supplemental_keywords(tmp_path):
    supplement = {"$SPILLOVER": MATRIX, "$P1S": "CD3", "$P2S": "CD4"}
    cells = ph.io.read_fcs(write(tmp_path / "a.fcs", TRUE @ SPILL, supplement=supplement))
    assert cells.to_df().iloc[0].to_dict() == pytest.approx({"CD3": 1000, "CD4": 0}, abs=1e-3)


@pytest.mark.parametrize(
    "raw", ["$COM//", "EMPTY//$SRC//", "$FIL/runs/a.fcs/", "$FIL/a/b/c/d/", "a//b/c/", "$NEXTDATA/none/$TIMESTEP/?/"]
)
def test_keywords_that_are_not_needed_stop_nothing(tmp_path, raw):
    path = write(tmp_path / "a.fcs", TRUE @ SPILL, {"$P1R": "NA", "$P1G": "n.a."}, raw=f"{raw}SPILL/{MATRIX}/")
    np.testing.assert_allclose(ph.io.read_fcs(path).X, TRUE, atol=1e-3)


def test_optional_keywords_may_be_absent(tmp_path):
    path = write(tmp_path / "a.fcs", TRUE, without=("$TOT", "$BEGINDATA", "$ENDDATA", "$P1N", "$P2E", "$MODE"))
    assert ph.io.read_fcs(path).to_df().to_dict("list") == {"P1": [1000, 0, 500], "PE-A": [0, 1000, 500]}


def test_decimal_commas(tmp_path):
    extra = {"$P1E": "4,0,1,0", "$P1R": "1024,0", "$P2G": "2,5", "$P3N": "Time", "$TIMESTEP": "0,01"}
    np.testing.assert_allclose(
        ph.io.read_fcs(write(tmp_path / "a.fcs", [[512, 5, 300]], extra, code="<u2")).X, [[100, 2, 3]]
    )
    for numbers in ("1,0,0,3,0,1,1,0", "1,0,3,0,10,1"):
        path = write(tmp_path / "a.fcs", TRUE @ SPILL, {"SPILL": f"2,FITC-A,PE-A,{numbers}"})
        np.testing.assert_allclose(ph.io.read_fcs(path).X, TRUE, atol=1e-3)


def test_a_workbook_as_metadata(tmp_path):
    write(tmp_path / "A1.fcs", TRUE)
    pd.DataFrame({"file": ["A1.fcs"], "dose": [1.125]}).to_excel(tmp_path / "design.xlsx", index=False)
    assert list(ph.io.read_fcs(tmp_path, metadata=tmp_path / "design.xlsx").obs["dose"]) == [1.125] * 3


def test_a_matrix_without_values(tmp_path):
    cells = ph.io.read_fcs(write(tmp_path / "a.fcs", TRUE, {"$SPILLOVER": "2,FITC-A,PE-A"}))
    assert cells.X.tolist() == TRUE.tolist() and not cells.var["compensated"].any()


@pytest.mark.parametrize("seed", [None, 0, 1, 2])
def test_values_show_whether_a_file_is_compensated(tmp_path, seed):
    true, noise = (TRUE, 0) if seed is None else population(seed)
    extra = {"SPILL": MATRIX, "transformation": "applied"}
    raw, done = (
        write(tmp_path / "raw.fcs", true @ SPILL + noise, extra),
        write(tmp_path / "done.fcs", true + noise, extra),
    )
    np.testing.assert_allclose(ph.io.read_fcs(raw).X, true, atol=200 if np.any(noise) else 1e-3)
    with pytest.raises(ValueError, match="^'done.fcs' may be compensated already.*compensate=False"):
        ph.io.read_fcs([raw, done])
    with pytest.warns(UserWarning, match="compensated already"):
        ph.io.read_fcs(done, compensate=pd.DataFrame(SPILL, columns=["FITC-A", "PE-A"]))
    assert ph.io.read_fcs(done, compensate=True).var["compensated"].all()
    assert ph.io.read_fcs(write(tmp_path / "unstained.fcs", 0 * true + noise, extra)).var["compensated"].all()


def test_real_values_show_it_too(real_data, tmp_path):
    source = real_data / "fcs" / "instruments" / "flowsom__68983.fcs"
    data, cells = describe(source, 0), ph.io.read_fcs(source)
    (tmp_path / "done.fcs").write_bytes(source.read_bytes()[: data.start] + cells.X.astype(data.record[0]).tobytes())
    with pytest.raises(ValueError, match="compensated already"):
        ph.io.read_fcs(tmp_path / "done.fcs")


def test_a_matrix_is_applied_on_the_scale_that_it_is_for(tmp_path, caplog):
    gains, extra = np.array([10, 200]), {"$SPILLOVER": MATRIX, "$P1G": 10, "$P2G": 200}
    np.testing.assert_allclose(
        ph.io.read_fcs(write(tmp_path / "a.fcs", TRUE @ SPILL, extra)).X * gains, TRUE, atol=1e-3
    )
    assert "values as stored" in caplog.text
    np.testing.assert_allclose(
        ph.io.read_fcs(write(tmp_path / "b.fcs", TRUE @ SPILL * gains, extra)).X, TRUE, atol=1e-3
    )
    assert "divided by their gains" in caplog.text


@pytest.mark.parametrize("declared", ["Forward_Scatter", "Raw Fluorescence", "Classification", "Index", "Time"])
def test_declared_types_count_before_names(tmp_path, declared):
    extra = {"$P1TYPE": declared, "$P2N": "Label", "$P2TYPE": "Unmixed_Fluorescence", "$P3FEATURE": "Eccentricity"}
    assert list(ph.io.read_fcs(write(tmp_path / "a.fcs", [[1, 2, 3]], extra)).var["analysed"]) == [False, True, False]


@pytest.mark.parametrize("blank", ["0", "2,FITC-A,PE-A", "2,FITC-A,PE-A,1.0,0.0,0.0,1.0"])
def test_a_blank_matrix_does_not_hide_another(tmp_path, blank):
    path = write(tmp_path / "a.fcs", TRUE @ SPILL, {"$SPILLOVER": blank, "SPILL": MATRIX})
    np.testing.assert_allclose(ph.io.read_fcs(path).X, TRUE, atol=1e-3)

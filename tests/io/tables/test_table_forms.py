"""No row, column or label is lost or retyped without a word."""

import csv
import gzip
import io
import tracemalloc

import anndata as ad
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scphemd as ph

BULK = "gene,S1,S2,S3\nA,1,2,3\nB,4,5,6\n"
seeded = settings(max_examples=80, deadline=None, derandomize=True, database=None)


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def obs(saved):
    return lambda text, **options: ph.io.read_bulk(saved(BULK), metadata=saved(text, "samples.txt"), **options).obs


@seeded
@given(st.data())
def test_any_form_gives_the_same_table(tmp_path_factory, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    names = st.sampled_from(["007", "NA", "a b", "µ", 'x"y', "p,q", "r;s", "1-2x", "S1", "B", "#5", "5'UTR"])
    genes, samples = (data.draw(st.lists(names, min_size=2, max_size=5, unique=True)) for _ in range(2))
    samples = ["first", *samples]
    values = np.random.default_rng(data.draw(st.integers(0, 99))).lognormal(3, 3, (len(genes), len(samples))).round(2)
    values[-1, -1] = pick(0, np.nan)
    separator, missing = pick(*"\t,;"), pick("", "NA", "#N/A")
    mark = pick(".", ",")
    rows = [
        [g, *(missing if v != v else str(v).replace(".", mark) for v in r)] for g, r in zip(genes, values, strict=True)
    ]
    rows.insert(pick(0, 1, len(rows)), pick([], [""] * (len(samples) + 1)))
    above = pick([], [["My counts"], []], [["# made by a program"]], [["", *["group"] * len(samples)]])
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=pick("\n", "\r\n", "\r"), quoting=pick(0, 1))
    writer.writerows([*above, [*pick(["gene"], [""], []), *samples], *rows])
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(pick(bytes, gzip.compress)(text.getvalue().encode(pick("utf-8", "utf-8-sig"))))
    pd.testing.assert_frame_equal(ph.io.read_bulk(path).to_df(), pd.DataFrame(values.T, samples, genes, "f4"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_tables_are_read_or_refused_by_name(saved):
    whole, rng = "gene,name,S1,S2\n" + "".join(f"G{i},x,{i}.5,{i}\n" for i in range(6)), np.random.default_rng(0)
    for _ in range(200):
        at = rng.integers(len(whole))
        text = whole[:at] + rng.choice(list('",\n;x')) + whole[at + 1 :] if rng.random() < 0.8 else whole[:at]
        try:
            bulk = ph.io.read_bulk(saved(text))
        except ValueError as error:
            assert "table.txt" in str(error)
        else:
            assert bulk.n_vars >= text.count("G") - 1, text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('gene\td\tS1\nG0\tp\t0\nG1\t"orphan\t1\nG2\tp\t2\nG3\t5" end\t3\nG4\tp\t4\n', "line 3: a stray quote"),
        ('gene,S1,d\nG0,0,p\nG1,1,"\nG2,2,"\nG3,3,p\n', "line 3: a stray quote"),
        ('gene,S1,d\nG0,0,p\nG1,1,"open\nG2,2,p\n', "line 3: a stray quote"),
        ("gene,a,b\nA,1,0\nB,3,n.d.\nC,5,<LOD\nD,6,0\nE,2,0\n", "line 3, column 'b': 'n.d.'"),
        ("gene,a,b\nA,1,#REF!\nB,3,#REF!\n", "line 2, column 'b': '#REF!'"),
        ("gene,a,b\nA,1,2\nB,3,4\0\0\0\n", "line 3 has zero bytes"),
        ("gene,a,b\nA,1,-\nB,4,-\nC,1,-\nD,1,-\nE,1,7\n", "line 2, column 'b': '-'"),
        ("group,a,b,c\ngene,0,6,24\nA,1,2,3\nB,4,5,6\n", "line 2 looks like a second header"),
        ("gene,a,b\nA,1,5,2\nB,3,5,4\n", "line 2: 4 fields"),
    ],
)
def test_faults_name_the_line(saved, text, message):
    with pytest.raises(ValueError, match=message):
        ph.io.read_bulk(saved(text))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('"","gene","S1","S2"\n"2","ESR1",1.5,2\n"7","TFF1",2.5,3\n', "numbers the rows"),
        ("...1,symbol,S1,S2\n20,ESR1,1.5,2\n7,TFF1,2.5,3\n", "numbers the rows"),
        ("gene,baseMean,padj,S1,S2,Total\nESR1,2,.1,1.5,2,3.5\nTFF1,3,.2,2.5,3,5.5\n", "'baseMean', 'padj', 'Total'"),
        (",logFC,t,adj.P.Val,B,S1,S2\nESR1,1,2,.1,3,1.5,2\nTFF1,1,3,.2,4,2.5,3\n", "'logFC', 't', 'adj.P.Val', 'B'"),
        (",Control,Treated\nGene,S1,S2\nESR1,1.5,2\nTFF1,2.5,3\n", "header is line 2"),
        ("Group,Control,Control\n,S1,S2\nESR1,1.5,2\nTFF1,2.5,3\nTotal,4,5\n", "rows 'Total'"),
        (
            '!Series_title\t"x"\n'
            + '!Sample_title\t"a"\t"b"\n' * 200
            + '!series_matrix_table_begin\n"ID_REF"\t"S1"\t"S2"\n'
            '"ESR1"\t1.5\t2\n"TFF1"\t2.5\t3\n!series_matrix_table_end\n',
            "",
        ),
    ],
    ids=["R", "readr", "DESeq2", "limma", "groups", "named groups", "GEO"],
)
def test_only_samples_are_samples(saved, caplog, text, said):
    assert ph.io.read_bulk(saved(text)).to_df().to_dict() == {
        "ESR1": {"S1": 1.5, "S2": 2},
        "TFF1": {"S1": 2.5, "S2": 3},
    }
    assert said in caplog.text


def test_samples_with_unlucky_names(saved):
    assert list(ph.io.read_bulk(saved("gene,B,T,SD,Total\nA,1,2,3,4\n")).obs_names) == ["B", "T", "SD", "Total"]


def test_a_reference_with_a_column_for_each_cell(saved):
    counts = np.random.default_rng(0).poisson(np.repeat([[90, 5], [5, 90]], 20, axis=0).repeat(15, axis=1))
    labels = ["Cluster 1"] * 15 + ["Cluster 2"] * 15
    path = saved(pd.DataFrame(counts, [f"G{i}" for i in range(40)], labels).to_csv(sep="\t", index_label=False))
    with pytest.raises(ValueError, match="label_key"):
        ph.io.read_bulk(path)
    cells = ph.io.read_bulk(path, label_key="subpopulation")
    assert list(cells.obs["subpopulation"]) == labels and cells.X.tolist() == counts.T.tolist()
    ph.tl.signature(cells, "subpopulation", scale="linear")
    assert list(ph.get.signature(cells).columns) == ["Cluster 1", "Cluster 2"]


def test_the_size_is_checked_before_parsing(tmp_path, monkeypatch):
    (tmp_path / "big.gz").write_bytes(gzip.compress(b"gene" + b",s" * 200 + (b"\nA" + b",1" * 200) * 50_000, 1))
    monkeypatch.setattr("scphemd.io._files.available_bytes", lambda: 5e7)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="big.gz.*GB of memory"):
            ph.io.read_bulk(tmp_path / "big.gz")
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("separator", ";\t,")
def test_thousands_in_metadata(obs, separator):
    text = "sample;dose\nS1;1.000\nS2;100\nS3;10.000\n".replace(";", separator)
    with pytest.raises(ValueError, match="line 2, column 'dose': '1.000'.*decimal="):
        obs(text)
    assert list(obs(text, decimal=",")["dose"]) == [1000, 100, 10000]
    assert list(obs(text, decimal=".")["dose"]) == [1, 100, 10]


def test_quantities_and_labels_in_metadata(obs):
    table = obs("sample\tvisit\tdose\tday\nS1\t1.1\t0,5\t1.2.2024\nS2\t1.10\t1\t3.2.2024\nS3\t1.2\t20\t4.2.2024\n")
    assert table.to_dict("list") == {
        "visit": ["1.1", "1.10", "1.2"],
        "dose": [0.5, 1, 20],
        "day": ["1.2.2024", "3.2.2024", "4.2.2024"],
    }
    assert list(obs("sample,visit\nS1,1.9\nS2,1.10\nS3,NA\n")["visit"].dropna()) == ["1.9", "1.10"]
    with pytest.raises(ValueError, match="line 3, column 'dose': '#DIV/0!'"):
        obs("sample,dose\nS1,1\nS2,#DIV/0!\nS3,2\n")
    with pytest.raises(ValueError, match="line 2: 3 fields"):
        obs("sample,dose\nS1,0,5\nS2,1,5\nS3,2,5\n")
    with pytest.warns(UserWarning, match="'dose' is read as text.*'ca. 3'"):
        obs("sample,dose\nS1,1\nS2,ca. 3\nS3,2\n")
    with pytest.warns(UserWarning, match="'Drug', 'drug' in 'arm'"):
        obs("sample,arm\nS1,drug\nS2,Drug\nS3,none\n")


@pytest.mark.parametrize("form", ["R", "readr", "xlsx"])
def test_missing_values_in_the_metadata_of_files(saved, tmp_path, form):
    paths = [saved("CD3,CD4\n1,2\n", f"A{i}.csv") for i in (1, 2, 3)]
    text = '"file","specimen","condition"\n"A1.csv",NA,"a"\n"A2.csv",NA,NA\n"A3.csv","m3","b"\n'
    metadata = saved(text if form == "R" else text.replace('"', ""))
    if form == "xlsx":
        pd.read_csv(metadata).to_excel(metadata := tmp_path / "design.xlsx", index=False)
    cells = ph.io.read_tables(paths, metadata=metadata)
    assert list(cells.obs["specimen"]) == ["A1", "A2", "m3"]
    assert list(cells.obs["condition"].cat.codes) == [0, -1, 1]


@pytest.mark.filterwarnings("ignore:.*count as different")
@settings(seeded, max_examples=60)
@given(
    st.lists(
        st.sampled_from(
            ["001", "+IL2", "-", "=x", "NA", "SEPT2", "1.10", "1.2", "1E5", "+1", "'007", "a\rb", "a\nb", "'"]
        )
        | st.text("aµ\"',;\t=-", min_size=1, max_size=4).map(lambda text: text + "z").filter(lambda t: t == t.strip()),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from(["csv", "tsv", "xlsx"]),
)
def test_written_labels_read_back(tmp_path_factory, labels, suffix):
    folder = tmp_path_factory.getbasetemp()
    labels = [label.replace("\r", "\n") for label in labels] if suffix == "xlsx" else labels  # XML has one line end.
    table = pd.DataFrame({"=arm": labels, "dose": [1.125, 15, 2.5], "n": [1, 20, 3]}, ["001", "+IL2", "NA"])
    ph.io.write_table(table, folder / f"samples.{suffix}")
    ph.io.write_table(pd.DataFrame([[1, 2, 3]], ["A"], table.index), folder / f"bulk.{suffix}")
    back = ph.io.read_bulk(folder / f"bulk.{suffix}", metadata=folder / f"samples.{suffix}").obs
    assert back.to_dict() == table.to_dict()


def test_tabs_escape_only_what_would_run(tmp_path):
    labels = ["SEPT2", "MARCH1", "007", "1E5", "TRUE", "-1", "NA", "=cmd", "+IL2", "@x"]
    ph.io.write_table(pd.DataFrame({"x": 1}, labels), tmp_path / "out.tsv")
    back = pd.read_csv(tmp_path / "out.tsv", sep="\t", index_col=0, keep_default_na=False)
    assert list(back.index) == [*labels[:-3], "'=cmd", "'+IL2", "'@x"]


def test_lists_are_written_whole(tmp_path):
    names = [f"cluster {i}" for i in range(2000)]
    ph.io.write_table(pd.DataFrame({"uncovered": [names, np.array(names), (), None], "n": 1}), tmp_path / "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["uncovered"].fillna("")) == ["; ".join(names)] * 2 + [""] * 2


def test_fractions_carry_their_uncertainty(tmp_path):
    specimens = ad.AnnData(pd.DataFrame({"B": [0.25], "T": [0.75]}, ["blood"]))
    doubtful = specimens.copy()
    doubtful.layers["lower"], doubtful.layers["upper"] = specimens.X - 0.125, specimens.X + 0.25
    doubtful.obs["unknown"], doubtful.obs["poor_fit"] = 0.5, True
    ph.io.write_fractions(doubtful, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "Mixture,B,T,P-value,Correlation,RMSE\nblood,0.25,0.75,,,\n"
    assert (tmp_path / "out.uncertainty.csv").read_text().splitlines() == [
        "Mixture,unknown,poor_fit,B lower,B upper,T lower,T upper",
        "blood,0.5,True,0.125,0.5,0.625,1.0",
    ]
    ph.io.write_fractions(specimens, tmp_path / "out.csv")
    assert (tmp_path / "out.uncertainty.csv").read_text() == "Mixture\nblood\n"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_labels_that_look_like_numbers_read_back(saved, tmp_path, suffix):
    labels = ["1 2 3", "0,5 1,5 2,5", "-1 0 1", "1 NA 2", "'1 ''2 3", "1 2 x", "1. 2. 3.", "0.5 1 -2e3"]
    table = pd.DataFrame({f"{i},x": row.split() for i, row in enumerate(labels)}, ["1", "2", "3"]).assign(n=[1, 2, 3])
    ph.io.write_table(table.rename_axis("sample, as named"), tmp_path / f"samples.{suffix}")
    back = ph.io.read_bulk(saved("gene,1,2,3\nA,4,5,6\n"), metadata=tmp_path / f"samples.{suffix}").obs
    assert back.to_dict() == table.to_dict()


def test_quantities_stay_numbers_however_they_are_stored(obs, saved, tmp_path):
    assert list(obs('sample,dose\n"S1","1.5"\n"S2","2"\n"S3","3"\n')["dose"]) == [1.5, 2, 3]
    assert list(obs("sample,weight\nS1,1.10\nS2,2.5\nS3,3.25\n")["weight"]) == [1.1, 2.5, 3.25]
    book = openpyxl.Workbook()
    for row in [("sample", "dose"), ("S1", "0.5"), ("S2", "10"), ("S3", "2")]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = "@"
    book.save(tmp_path / "text.xlsx")
    assert list(ph.io.read_bulk(saved(BULK), metadata=tmp_path / "text.xlsx").obs["dose"]) == [0.5, 10, 2]
    with pytest.warns(UserWarning, match="'dose' is read as text.*'0,5'"):
        obs('sample\tdose\nS1\t"0,5"\nS2\t1\nS3\t2\n')


def test_categories_stay_labels(saved):
    samples = pd.DataFrame({"batch": pd.Categorical([1, 2, 1])}, ["S1", "S2", "S3"])
    assert list(ph.io.read_bulk(saved(BULK), metadata=samples).obs["batch"]) == ["1", "2", "1"]


@pytest.mark.parametrize("gap", ["#REF!", "nan", "N/A"])
def test_labels_that_look_missing(obs, gap):
    with pytest.warns(UserWarning, match=f"'{gap}' in 'arm', which count as labels"):
        obs(f"sample,arm\nS1,{gap}\nS2,a\nS3,b\n")


@pytest.mark.parametrize(("header", "rest"), [("Run,kind", "sample"), ("Run,kind,", "sample,x")])
def test_a_spare_row_is_not_the_header(obs, header, rest):
    assert list(obs(header + "".join(f"\nS{i},{rest}" for i in range(4)))["kind"]) == ["sample"] * 3

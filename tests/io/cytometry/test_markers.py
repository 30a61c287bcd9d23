"""Which columns are stains."""

import flowio
import numpy as np
import pandas as pd
import pytest

import scphemd as ph


def analysed(cells):
    return list(cells.var_names[cells.var["analysed"]])


def fcs(path, columns):
    channels, labels = zip(*(column.partition("=")[::2] for column in columns), strict=True)
    values = np.random.default_rng(0).lognormal(size=30 * len(columns))
    with path.open("wb") as file:
        flowio.create_fcs(file, values.tolist(), channels, labels)
    return ph.io.read_fcs(path)


@pytest.mark.parametrize(
    ("stains", "others"),
    [
        ("FL03-A=CD4", "FS00-A=FSC 488/10-A;SS02-A=SSC 488/10-A;TLSW"),
        ("Y89Di=89Y_CD45;Nd142Di=142Nd_CD19", "ArAr80Di=80ArAr;Sr88Di=88Sr;BCKG190Di=190BCKG;Sn120Di=120Sn_Environ"),
        ("Y89Di;Nd142Di", "ArAr80Di;Xe131Di;Pb208Di"),
        ("BUV395-A=CD3;PE-A", "SSC-B-A;AF-A;Zombie NIR-A;APC-A=L/D;" + ";".join(f"V{i}-A" for i in range(32))),
        (
            "FITC-A=CD3",
            "LightLoss (Violet)-A;SSC (Imaging)-T;Eccentricity (FSC);Size (SSC (Imaging));Max Intensity (PE)",
        ),
        ("CD3", "OmiqFileIndex;Orig_Row_Number;optsne_1;Original_ID;GoodCells;FlowSOM_metacluster_id;SampleID"),
        (
            "Intensity_MeanIntensity_CD3",
            "ImageNumber;ObjectNumber;Location_Center_X;AreaShape_Area;Intensity_StdIntensity_CD3",
        ),
        ("Intensity_MeanIntensity_CD3;Intensity_MedianIntensity_p53", "Intensity_IntegratedIntensity_CD3"),
        ("Intensity_MC_Ch02", "Raw Max Pixel_MC_Ch02;Bkgd Mean_Ch02;Contrast_M01_Ch01;Circularity;Flow Speed"),
        ("Cell: CD3 mean", "Nucleus: Area;Cell: Area µm^2;Cell: Max caliper"),
        ("FSH;LDH;SSA;FSCN1;ID2;Nd145Di=IR;FL1-A=Paxillin Y118;SS=CD8;FL2-A=SS;Sm147Di=Center", "Time"),
    ],
)
def test_names_and_labels(tmp_path, caplog, stains, others):
    stains, others = stains.split(";"), others.split(";")
    cells = fcs(tmp_path / "a.fcs", stains + others)
    assert list(cells.var["analysed"]) == [True] * len(stains) + [False] * len(others)
    assert len(caplog.records) == 1 and cells.var_names[len(stains)] in caplog.text


def test_a_table_with_an_index(tmp_path):
    rows = "".join(f"{i * 7 % 5 + 0.5},{i * 5 % 7 + 0.25},3,{i % 4}\n" for i in range(12))
    (tmp_path / "a.csv").write_text("CD45(Y89Di),CD4(Nd145Di),OmiqFileIndex,leiden\n" + rows)
    assert analysed(ph.io.read_tables(tmp_path)) == ["CD45", "CD4"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("counts", [False, True])
def test_values_tell_whatever_the_name(tmp_path, seed, counts):
    rng, n = np.random.default_rng(seed), 1000
    for file in range(3):
        stains = {"CD3": rng.lognormal(4, 1, n), "CD4": rng.gamma(2, 50, n), "dim": rng.exponential(0.7, n)}
        table = pd.DataFrame(stains).round(0 if counts else 3)
        table = table.assign(
            a=np.sort(rng.choice(10**5, n, replace=False)), b=rng.permutation(n) + n * file, c=file + 0.5
        )
        table.assign(d=rng.integers(1, 15, n), e=rng.random(n) // 0.9).to_csv(tmp_path / f"{file}.csv", index=False)
    with pytest.warns(UserWarning, match=r"'a' \(a row number\), 'b' .*'c' \(constant.*'d' \(a cluster.*'e'"):
        assert analysed(ph.io.read_tables(tmp_path)) == ["CD3", "CD4", "dim"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("names", ["Y89Di_CD45 Nd142Di_pS6 Nd143Di_Ki67 Sm147Di_pErk", "CD45 IL-2 CD19 CD4"])
def test_dim_counts_and_empty_channels_are_stains(tmp_path, seed, names):
    rng, n = np.random.default_rng(seed), 400
    for file in range(3):
        counts = rng.poisson([rng.lognormal(4, 1, n), *np.outer([0.03, 0.4, 12], np.ones(n))]).T
        table = pd.DataFrame(counts, columns=names.split())
        table.assign(unseen=0, ratio=rng.random(n), CD4_gate=rng.integers(2, size=n)).to_csv(tmp_path / f"{file}.csv")
    with pytest.warns(UserWarning, match=r"Not analysing 'CD4_gate' \(a cluster or a flag\), going"):
        cells = ph.io.read_tables(tmp_path)
    assert list(cells.var["analysed"]) == [True] * 6 + [False]

"""The raw files of a flow cytometry experiment."""

from pathlib import Path

from scphemd._utils.cache import cached

from . import _download

_SOURCE = "DillonHammill/CytoExploreRData/488edf083092247ad547172906efe6f8c2aa8700/inst/extdata"
CHECKSUMS = {
    "Activation-Experiment-Details.csv": "eee2b975f3eb46ff0ad06760c4e6b89e3b4082eb8e3d772e62da967c1d4b8b61",
    "Activation-Experiment-Markers.csv": "686bb8ba4442758a7cdc9d80ae3d01cf24d4cae71d1e48740559dfd4a56ddc35",
    "Activation_1.fcs": "2340c648fc03dc549725d5be4ff0c5a4bcc51624859c582f9b6a320deeba8eec",
    "Activation_2.fcs": "d4221c02610f4835ae056108e69e589057742bf079c85de8752d9e988232c3ec",
    "Activation_3.fcs": "cb893f05f06e8df793a85d5045e5455499d30c3047d07328a9b6c16fb417f76e",
    "Activation_4.fcs": "5dc930fcbecd38b861333c35099de854fd79f6095fc3cc952d6033aa389aca12",
    "Activation_5.fcs": "2c5e592b955407ab8d7b712bc73fb617b4e6ffe061e96236764950be4e0d8a3c",
    "Activation_6.fcs": "1e75068542bf530d27c8bd272f5bfef18eabd165b79e18687af4e880154fca35",
    "Activation_7.fcs": "0f1e4c20c23d49b67f4fd27412311be518e6a72d7e536acc16750f6b7053a063",
    "Activation_8.fcs": "9b9cb40390d0365117e1ca727dda292d7248a9b45dc98314fdae168c1c3b685c",
}


def activation() -> Path:
    """Download the FCS files of eight wells in which mouse T cells met four doses of their antigen, ovalbumin.

    The 29 MB of files come from Dillon Hammill's R package CytoExploreRData, which is under the GPL. They are kept
    below the folder that ``SCPHEMD_CACHE`` names, or else below the user's cache folder.

    Returns
    -------
    The folder, for :func:`scphemd.io.read_fcs`. Beside the FCS files it holds the design,
    `Activation-Experiment-Details.csv`, and the panel, `Activation-Experiment-Markers.csv`.

    Examples
    --------
    >>> import scphemd as ph
    >>> folder = ph.datasets.activation()  # doctest: +SKIP
    >>> ph.io.read_fcs(folder, panel=folder / "Activation-Experiment-Markers.csv").shape  # doctest: +SKIP
    (400000, 18)
    """
    for name, checksum in CHECKSUMS.items():
        source = f"{_SOURCE}/Activation" if name.endswith(".fcs") else _SOURCE
        path = cached(f"{_download.HOST}/{source}/{name}", f"sha256:{checksum}", "activation")
    return path.parent

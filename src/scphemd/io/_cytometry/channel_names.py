"""What a cytometry channel measures, going by its declared type, its name and its label."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

COMPENSATED = re.compile(r"(FJ)?Comp-|<(?=.+>$)")

_ELEMENT = (
    "ArAr|Se|Br|Kr|Rb|Sr|Y|Zr|Nb|Mo|Ru|Rh|Pd|Ag|Cd|In|Sn|Sb|Te|I|Xe|Cs|Ba|La|Ce|Pr|Nd|Pm|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu"
    "|Hf|Ta|W|Re|Os|Ir|Pt|Au|Hg|Tl|Pb|Bi|BCKG"
)
_MASS = r"7[5-9]|[89]\d|1\d\d|20\d"
# Cd163 is a mouse marker and Y118 a tyrosine, but Cd110 is cadmium and Y89 yttrium.
_ISOTOPE = (
    rf"(?i:(?:{_MASS})(?:{_ELEMENT})|(?:{_ELEMENT})(?:{_MASS})(?=\)?D[id]))"
    rf"|(?!Cd(?!106|108|11[0-46])|Y(?!89|b)|W)(?:{_ELEMENT})(?:{_MASS})"
)
_TAG = re.compile(rf"\(?(?<![A-Za-z\d])({_ISOTOPE})\)?(?i:D[id])?\)?(?![A-Za-z\d])|\(\d+:\d+\)D[id]$")
_BACKGROUND = re.compile("ArAr|Kr|Sr|Xe|Cs|Ba|Pb|BCKG")
_ANTIGEN = re.compile(r"(?i)\b(CD\d|HLA|Ig[ADEGM]\b|C[CX]+R\d|TCR|IL-?\d)")
NAMES_A_STAIN = re.compile(rf"{_TAG.pattern}|-[AH]$|^(?i:CD|IL-?)\d+\w{{0,2}}$")  # a mass, a detector or an antigen
_DETECTOR = re.compile(r"(UV|V|B|YG|R|ImgB)\d+( ?\(\d+\))?-[AHWT]")  # of a spectral cytometer
_DECLARED = {"time": "time", "scatter|volume": "scatter", "index|classification|feature|deriv": "annotation"}
# These patterns are for a bare name without its -A, -H or -W. The first hold for a label too.
_NEVER_STAINS = {
    "time": r"(hdr|computed)?time(lsw|msw|stamp|\d+(sec|s)?|s|sec|ms)?|hdrt|t[lm]sw",
    "event length": r"(event|cell)length",
    "scatter": r"[vbr]?[fsb]sc\d*([bvr]|violet|blue|red|imaging)?\d*([ahwt]|area|height|width|lin|log)?"
    r"|(forward|side|back)scatter.*|(axial)?lightloss.*",
    "annotation": r"(flowsom|fsom|phenograph|csplr|leiden|louvain|kmeans|omiq|peacoqc|downsample).*"
    r"|(meta)?cluster(id|s|ing)?\d*|(opt|fi|vi|h)?(t?sne|umap|phate|trimap|pacmap|embedsom)[xy\d].*",
}
_NOT_STAINS = {
    "scatter": r"(fs|ss)(int|peak|tof)?(area|lin|log)?",
    "instrument": r"center|offset|width|residual|amplitude|pulsewidth|hdr(ce|se|v)|beaddist|bcseparationdist"
    r"|mahalanobisdist|saturated|sorted|waveformpresent|drop(id|phase)|platelocation[xy]",
    "annotation": r"|unnamed\d*|(event|cell|file|sample|image|object|roi|row)(id|index|count|number|num|no|name)?"
    r"|id|index|batch|label|population|density|orig(inal)?(id|row.*)|good(cells|vsbad)|removefrom.*"
    # What imaging cytometers and CellProfiler measure of a cell, other than the amount of a stain.
    r"|[xyz](pos(ition)?|centroid)?|pos[xyz]|area(m\d.*|mc)?|size|perimeter|solidity|extent|orientation|eulernumber"
    r"|(areashape|location|metadata|parent|children|neighbors|numberobject|texture|granularity|radial|correlation"
    r"|centroid|centerofmass|deltacom|eccentricity|diffusivity|(max|total)intensity|(long|short|major|minor)axis"
    r"|axism(aj|in)or|aspectratio|gradientrms|size(fsc|ssc|light|img)|bkgd|brightdetail|raw(max|min)pixel|contrastm"
    r"|distance|intensity((m(in|ax|ad)|std|(low|upp)erquartile)intensity|\w+intensityedge|massdisp)).*"
    r"|(nucleus|cell)?(area|perimeter|circularity|eccentricity|solidity|(max|min)caliper)(\wm2?)?|flowspeed|pseudotime",
}
_STAINS = {
    "DNA": r"dna\d*|(ir|dna)?intercalator\d*|iridium\d*|dapi|hoechst\d*|draq5",
    "bead": r"(eq\d*)?beads?\d*|eq\d*",
    "barcode": r"(bc|mcb)\d*|(cd45)?barcod(e|ing)\d*",
    "viability": r"(cisplatin|viability|livedead|zombie|ghostdye|fixableviability|fvd|fvs\d).*|ld|dead|live|7aad|cispt",
    "unlabelled": r"empty|blank|unused|background|bckg|environ(ment)?",
    "autofluorescence": r"af\d?|autofluor.*",
}
_UNLABELLED_MASSES = {
    "DNA": {191, 193},
    "bead": {140},
    "barcode": {102, 104, 105, 106, 108, 110},
    "viability": {103, 194, 195, 198},
}


@dataclass(frozen=True)
class Channel:
    """A column of one file. `marker` is empty if nothing but the channel names it."""

    channel: str
    marker: str
    kind: str
    mass: int | None

    @property
    def name(self) -> str:
        """The marker, or else the channel."""
        return self.marker or COMPENSATED.sub("", self.channel).removesuffix(">") or "unnamed"


@lru_cache(maxsize=4096)
def bare_name(name: str) -> str:
    """Reduce a name to its letters and digits, so that HLA-DR is HLADR."""
    return re.sub(r"[^\w+]|_", "", name.casefold())


def panel(columns: Sequence[tuple[str, str, str]], rename: Mapping[str, str]) -> list[Channel]:
    """Name and classify the (channel, label, declared type) triples of one file."""
    channels = [_channel(*column, rename) for column in columns]
    has_antibodies = any(one.mass and one.marker and one.kind == "marker" for one in channels)
    compensated = {COMPENSATED.sub("", name).removesuffix(">") for name, *_ in columns if COMPENSATED.match(name)}
    second_measures = _second_measures([one for one in channels if one.kind == "marker"])
    # A spectral cytometer may store its detectors beside the fluorochromes that it unmixed from them.
    stains = {one.channel: columns[i][2].casefold() for i, one in enumerate(channels) if one.kind == "marker"}
    # CellProfiler measures a stain in several ways, of which one is enough.
    means = {name.replace("_Mean", way) for name in stains if "_MeanInt" in name for way in ("_Median", "_Integrated")}
    raw = {one.channel for one in channels if _DETECTOR.fullmatch(one.channel) and not one.marker}
    if any("unmixed" in declared for declared in stains.values()):
        compensated |= {name for name, declared in stains.items() if "raw" in declared}
    elif len(raw) > 30 and set(stains) - raw:
        compensated |= raw
    for i, one in [(i, one) for i, one in enumerate(channels) if one.kind == "marker"]:
        if one.channel in compensated:
            channels[i] = replace(one, kind="uncompensated")
        elif one.channel in means:
            channels[i] = replace(one, kind="annotation")
        elif one.channel in second_measures:
            channels[i] = replace(one, kind="pulse shape")
        elif one.mass and not one.marker and has_antibodies:
            kinds = (kind for kind, masses in _UNLABELLED_MASSES.items() if one.mass in masses)
            channels[i] = replace(one, kind=next(kinds, "unlabelled"))
    return channels


def _second_measures(channels: list[Channel]) -> set[str]:
    """Of a detector's area, height and width, all but one. Old instruments use heights, and new ones areas."""
    detectors = defaultdict(list)
    for one in channels:
        if one.channel.endswith(("-A", "-H", "-W")):
            detectors[one.channel[:-2]].append(one)
    uses = Counter(one.channel[-1] for measures in detectors.values() for one in measures)
    order = {c: (c.channel[-1:] == "W", not c.marker, -uses[c.channel[-1:]], c.channel) for c in channels}
    ranked = [sorted(measures, key=order.__getitem__) for measures in detectors.values()]
    return {one.channel for first, *rest in ranked for one in rest if one.channel != first.channel}


def _channel(channel: str, label: str, declared: str, rename: Mapping[str, str]) -> Channel:
    tag = _TAG.search(channel) or _TAG.search(label)
    mass = int(re.findall(r"\d+", tag[0])[0]) if tag else None
    marker = _without_tag(label) or (_without_tag(channel) if tag else "")
    marker = "" if marker == channel else marker
    given = next((rename[name] for name in (channel, label, marker) if name in rename), None)
    is_stain = tag or re.search("fluor|mass", declared.casefold())
    kind = next(
        (kind for pattern, kind in _DECLARED.items() if declared and re.search(pattern, declared.casefold())), None
    )
    if not is_stain and not _ANTIGEN.search(marker):
        kind = kind or _kind(_NEVER_STAINS, channel) or _kind(_NOT_STAINS, channel)
        if not kind and marker and (kind := _kind(_NEVER_STAINS, marker)):
            given = given or marker
    if kind:
        return Channel(channel, given or "", kind, None)
    marker = given or marker
    kind = _kind(_STAINS, (marker or channel).removeprefix("Intensity_MeanIntensity_"))
    if kind is None and tag:
        if mass in _UNLABELLED_MASSES["DNA"] and bare_name(marker) in ("", "ir"):
            kind = "DNA"
        elif "pd" in tag[0].casefold() and bare_name(marker) in ("", "cd45"):
            kind = "barcode"
        elif not marker and _BACKGROUND.search(tag[0]):
            kind = "unlabelled"
    return Channel(channel, marker, kind or "marker", mass)


def _kind(patterns: dict[str, str], name: str) -> str | None:
    bare = bare_name(re.sub(r"[-_. ][AHW]$", "", name))
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, bare)), None)


def _without_tag(label: str) -> str:
    label = re.sub(r"\(v\)$", "", label.strip())
    return " ".join(_TAG.sub(" ", label).split()).strip(" _")

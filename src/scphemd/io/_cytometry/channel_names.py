"""What a cytometry channel measures, going by its name and its label."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

COMPENSATED = re.compile(r"(FJ)?Comp-|<(?=.+>$)")

_ELEMENT = "Y|Rh|Pd|Ag|Cd|In|Sn|Te|I|Xe|Cs|Ba|La|Ce|Pr|Nd|Pm|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Os|Ir|Pt|Au|Tl|Pb|Bi|BCKG"
_MASS = r"89|1\d\d|20\d"
# Cd163 is a mouse marker, and Cd110 is cadmium.
_ISOTOPE = (
    rf"(?i:(?:{_MASS})(?:{_ELEMENT})|(?:{_ELEMENT})(?:{_MASS})(?=\)?D[id]))"
    rf"|(?!Cd(?!106|108|11[0-46]))(?:{_ELEMENT})(?:{_MASS})"
)
_TAG = re.compile(rf"(?<![A-Za-z\d])\(?({_ISOTOPE})\)?(?i:D[id])?\)?(?![A-Za-z\d])|\(\d+:\d+\)D[id]$")
_NOT_STAINS = {
    "time": r"(hdr)?time(lsw|msw|stamp|\d+(sec|s)?|s|sec|ms)?|computedtime|hdrt",
    "event length": r"(event|cell)length",
    "scatter": r"[vb]?(fsc|ssc)\d*([bv]|violet|blue|imaging)?([ahw]|area|height|width|lin|log)?"
    r"|(fs|ss)(int|peak|tof)?([ahw]|area|lin|log)?|(forward|side)scatter.*",
    "instrument": r"center|offset|width|residual|amplitude|pulsewidth|fscwidth|hdr(ce|se|v)|beaddist"
    r"|bcseparationdist|mahalanobisdist",
    "annotation": r"|unnamed\d*|event(count|number|num|no|id|index)?|(cell|file|sample)(id|index|number|num|no|name)?"
    r"|id|index|batch|label|population|(meta)?cluster(id|s)?|(flowsom|phenograph|csplr).*"
    r"|(opt|fi)?(t?sne|umap|phate)[xy\d].*",
}
_STAINS = {
    "DNA": r"dna\d*|(ir|dna)?intercalator\d*|iridium\d*|ir|(dapi|hoechst\d*|draq5)[ahw]?",
    "bead": r"(eq\d*)?beads?\d*|eq\d*",
    "barcode": r"(bc|mcb)\d*|(cd45)?barcod(e|ing)\d*",
    "viability": r"(cisplatin|viability|livedead|zombie|fixableviability|fvd|fvs\d).*|(ld|dead|live|7aad|cispt)[ahw]?",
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


def bare_name(name: str) -> str:
    """Reduce a name to its letters and digits, so that HLA-DR is HLADR."""
    return re.sub(r"[^\w+]|_", "", name.casefold())


def panel(columns: Sequence[tuple[str, str]], rename: Mapping[str, str]) -> list[Channel]:
    """Name and classify the (channel, label) pairs of one file."""
    channels = [_channel(channel, label, rename) for channel, label in columns]
    names = {one.channel for one in channels}
    has_antibodies = any(one.mass and one.marker and one.kind == "marker" for one in channels)
    compensated = {COMPENSATED.sub("", name).removesuffix(">") for name in names if COMPENSATED.match(name)}
    second_measures = _second_measures([one for one in channels if one.kind == "marker"])
    for i, one in enumerate(channels):
        if one.kind != "marker":
            continue
        if one.channel in compensated:
            channels[i] = replace(one, kind="uncompensated")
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

    def preference(one: Channel) -> tuple[bool, bool, int, str]:
        return one.channel[-1] == "W", not one.marker, -uses[one.channel[-1]], one.channel

    ranked = [sorted(measures, key=preference) for measures in detectors.values()]
    return {one.channel for first, *rest in ranked for one in rest if one.channel != first.channel}


def _channel(channel: str, label: str, rename: Mapping[str, str]) -> Channel:
    tag = _TAG.search(channel) or _TAG.search(label)
    mass = int(re.findall(r"\d+", tag[0])[0]) if tag else None
    marker = _without_tag(label) or (_without_tag(channel) if tag else "")
    if marker == channel:
        marker = ""
    given = next((rename[name] for name in (channel, label, marker) if name in rename), None)
    for other, pattern in _NOT_STAINS.items():
        if not tag and re.fullmatch(pattern, bare_name(channel)):
            return Channel(channel, given or "", other, None)
    marker = given or marker
    kind = next(
        (kind for kind, pattern in _STAINS.items() if re.fullmatch(pattern, bare_name(marker or channel))), None
    )
    if kind is None and mass in _UNLABELLED_MASSES["DNA"] and not marker:
        kind = "DNA"
    elif kind is None and tag and "pd" in tag[0].casefold() and bare_name(marker) in ("", "cd45"):
        kind = "barcode"
    return Channel(channel, marker, kind or "marker", mass)


def _without_tag(label: str) -> str:
    label = re.sub(r"\(v\)$", "", label.strip())
    return " ".join(_TAG.sub(" ", label).split()).strip(" _")

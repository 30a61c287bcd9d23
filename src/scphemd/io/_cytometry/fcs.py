"""One FCS file: where its events are, and what the stored numbers mean."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from scphemd.io._files import block_rows

from .channel_names import Column

_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_NUMBER = re.compile(r" *[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)? *")
_TYPES = {("F", 32): "f4", ("D", 64): "f8", ("I", 24): "3u1"} | {("I", 8 * n): f"u{n}" for n in (1, 2, 4, 8)}


class Parameter(NamedTuple):
    """A channel, as the keywords describe it."""

    column: Column
    limit: float
    decades: float
    factor: float


class DataSet(NamedTuple):
    """A data set whose events are known to lie within its file."""

    path: Path
    keywords: dict[str, str]
    parameters: list[Parameter]
    record: np.dtype
    start: int
    n_events: int
    has_next: bool
    unread: list[str]  # what else the file holds or claims


def describe(path: Path, dataset: int) -> DataSet:
    """Read and check the keywords, and no events."""
    try:
        with path.open("rb") as file:
            offset, (spans, keywords) = 0, _segments(file, 0)
            for number in range(dataset):
                if (step := int(_number(keywords.get("$nextdata")))) <= 0:
                    raise ValueError(f"`dataset` is {dataset}, but its last data set is number {number}")
                offset += step
                spans, keywords = _segments(file, offset)
        return _checked(path, keywords, spans, offset)
    except KeyError as error:
        cause = f"the keyword {str(error.args[0]).upper()} is missing or malformed"
    except (EOFError, OverflowError):
        cause = "it is truncated, or its header claims more than it holds"
    except (ValueError, IndexError) as error:
        cause = str(error)
    raise ValueError(f"{path} cannot be read: {cause}. Copy it again, or export it again as FCS 3.1.")


def events(data: DataSet, step: int | None = None) -> Iterator[np.ndarray]:
    """Yield blocks of events × channels on the linear scale, in float64."""
    step, big_endian = step or block_rows(len(data.parameters)), data.keywords["$byteord"][0] != "1"
    with data.path.open("rb") as file:
        file.seek(data.start)
        for first in range(0, data.n_events, step):
            count = min(step, data.n_events - first)
            stored = np.fromfile(file, dtype=data.record, count=count)
            if len(stored) < count:
                raise ValueError(f"{data.path} was truncated while it was being read. Copy it again.")
            block = np.empty((count, len(data.parameters)), order="F")
            for i, parameter in enumerate(data.parameters):
                block[:, i] = _linear(stored[f"f{i}"], parameter, big_endian=big_endian)
            yield block


def _linear(stored: np.ndarray, parameter: Parameter, *, big_endian: bool) -> np.ndarray:
    if stored.dtype.kind == "f":
        # A logarithmic $PnE is not valid for floats. Analysis programs leave one behind, and it means nothing.
        return stored if parameter.decades else stored * np.float64(parameter.factor)
    if stored.ndim == 2:
        stored = stored @ np.array([65536, 256, 1] if big_endian else [1, 256, 65536])
    if 1 < parameter.limit < 2**63:
        # Instruments keep flags in the bits above the range.
        stored = stored.astype(np.uint64) & np.uint64(2 ** (int(parameter.limit) - 1).bit_length() - 1)
    return parameter.factor * (10 ** (parameter.decades / parameter.limit * stored) if parameter.decades else stored)


def _segments(file: BinaryIO, offset: int) -> tuple[list[int], dict[str, str]]:
    """Return the header's offsets of TEXT and DATA, and the keywords of both TEXT segments."""
    size = file.seek(0, os.SEEK_END) - offset

    def read(start: int, stop: int) -> str:
        if not 0 <= start <= stop <= size:
            raise EOFError
        file.seek(offset + start)
        return file.read(stop - start + 1).decode(errors="replace")

    if not (header := read(0, 57)).startswith("FCS"):
        raise ValueError(f"it is not an FCS file, since it starts with {header[:12]!r}")
    spans = [int(header[at : at + 8].strip() or 0) for at in (10, 18, 26, 34)]
    text = read(*spans[:2])
    keywords = _pairs(text[1:], delimiter := text[:1])
    start, stop = (int(_number(keywords.get(f"${end}stext"))) for end in ("begin", "end"))
    if 0 < start < stop and start <= size:  # Programs that rewrite a file leave the old offsets in it.
        keywords = _pairs(read(start, stop).removeprefix(delimiter), delimiter) | keywords
    return spans, keywords


def _pairs(text: str, delimiter: str) -> dict[str, str]:
    """Split keywords from values. A doubled delimiter is itself in a value, and after a keyword means no value."""
    # Some writers do not double it. What then stands just before a keyword of the standard belongs to the last value.
    pair = r"(?!\s*\$)([^@]*+)@(?=\$[A-Z]\w*@[^$]|SPILL(?:OVER)?@\d+,)|([^@]*+)@?((?:[^@]++|@@)*+)@?"
    keywords, key = {"": ""}, ""
    for stray, name, value in re.findall(pair.replace("@", re.escape(delimiter)), text):
        if stray:
            keywords[key] += delimiter + stray
        elif name:
            keywords[key := name.strip().lower()] = value.replace(2 * delimiter, delimiter).strip(" \t\r\n\0")
    return keywords


def _number(text: str | None) -> float:
    """Read a number with either decimal mark. Anything else is 0, as if the keyword were absent."""
    return float(text.replace(",", ".")) if text and _NUMBER.fullmatch(text) else 0


def _checked(path: Path, keywords: dict[str, str], spans: list[int], offset: int) -> DataSet:
    if keywords.get("$mode", "L").upper() in ("C", "U"):
        raise ValueError("it holds histograms, not a list of events")
    if (order := _BYTE_ORDERS.get(keywords["$byteord"].replace(" ", ""))) is None:
        raise ValueError(f"the byte order {keywords['$byteord']} is not supported")
    if f"$p{(count := int(keywords['$par']))}b" not in keywords or count < 1:
        raise ValueError(f"its header claims {count:,} channels, and does not describe the last")
    parameters, formats = [], []
    for n in range(1, count + 1):
        kind, bits = keywords.get(f"$p{n}datatype", keywords["$datatype"]).upper(), keywords[f"$p{n}b"]
        if not bits.isdigit() or (code := _TYPES.get((kind, int(bits)))) is None:
            raise ValueError(f"values of $DATATYPE {kind} with {bits} bits are not supported")
        parameters.append(_parameter(n, keywords, is_integer=kind == "I"))
        formats.append(order + code)
    record = np.dtype([(f"f{i}", code) for i, code in enumerate(formats)])
    # FCS 2.0 need not count its events.
    n_events = int(keywords["$tot"]) if "$tot" in keywords else (spans[3] - spans[2] + 1) // record.itemsize
    start, held = _data_span(keywords, spans, n_events, record.itemsize) if n_events else (0, 0)
    size, unread = path.stat().st_size - offset, []
    if start + n_events * record.itemsize > size:
        raise EOFError
    if held > n_events + 1:
        unread.append(f"{path} has room for {held:,} events, but only the {n_events:,} that it declares are read.")
    if _number(keywords.get("$beginstext")) > size:
        unread.append(f"{path} ends before its supplemental keywords, so marker names or a matrix may be missing.")
    has_next = _number(keywords.get("$nextdata")) > 0
    return DataSet(path, keywords, parameters, record, offset + start, n_events, has_next, unread)


def _parameter(n: int, keywords: dict[str, str], *, is_integer: bool) -> Parameter:
    channel, limit = keywords.get(f"$p{n}n") or f"P{n}", _number(keywords.get(f"$p{n}r"))
    parts = (keywords.get(f"$p{n}e") or "0,0").split(",")
    parts = [".".join(parts[:2]), ".".join(parts[2:])] if len(parts) == 4 else parts  # decimal commas
    decades, at_zero = _number(parts[0]), _number(parts[-1])
    if is_integer and (decades or at_zero) and (len(parts) != 2 or not limit > 0):
        raise ValueError(f"the logarithmic channel {channel!r} has no range, or a malformed $P{n}E")
    if decades:
        factor = at_zero or 1
    elif channel.casefold() == "time":
        factor = _number(keywords.get("$timestep")) or 1
    else:
        factor = 1 / (_number(keywords.get(f"$p{n}g")) or 1)
    feature = keywords.get(f"$p{n}feature", "").casefold()
    is_feature = feature not in ("", "area", "height", "width", "intensity")
    declared = "feature" if is_feature else keywords.get(f"$p{n}type", "")
    label, detector = keywords.get(f"$p{n}analyte") or keywords.get(f"$p{n}s", ""), keywords.get(f"$p{n}det", "")
    return Parameter(Column(channel, label, declared, detector, "" if is_feature else feature), limit, decades, factor)


def _data_span(keywords: dict[str, str], header: list[int], n_events: int, event_bytes: int) -> tuple[int, int]:
    """Return where the events start and how many there is room for. Both the header and the keywords may say."""
    needed = n_events * event_bytes
    spans = [header[2:], [int(_number(keywords.get(f"${end}data"))) for end in ("begin", "end")]]
    sizes = {start: stop - start + 1 for start, stop in spans if start > 0}
    fitting = [start for start, size in sizes.items() if size >= needed > 0]
    if not fitting:
        held = max([0, *sizes.values()]) // event_bytes
        raise ValueError(f"its header claims {n_events:,} events, and it holds {held:,}")
    if len(fitting) > 1:
        # Summit's keywords are off by a few bytes, and its events follow the keywords directly.
        fitting = [start for start in fitting if start == header[1] + 1]
        if not fitting:
            raise ValueError(f"its header and its keywords disagree on where the events start ({sorted(sizes)})")
    return fitting[0], sizes[fitting[0]] // event_bytes

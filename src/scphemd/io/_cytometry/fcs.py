"""One FCS file: where its events are, and what the stored numbers mean."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from scphemd._utils import warn
from scphemd.io._files import block_rows

_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_TYPES = {("F", 32): "f4", ("D", 64): "f8", ("I", 24): "3u1"} | {("I", 8 * n): f"u{n}" for n in (1, 2, 4, 8)}


@dataclass(frozen=True)
class Parameter:
    """A channel, as the keywords describe it."""

    channel: str
    label: str
    limit: float
    decades: float
    factor: float


@dataclass(frozen=True)
class DataSet:
    """A data set whose events are known to lie within its file."""

    path: Path
    keywords: dict[str, str]
    parameters: list[Parameter]
    record: np.dtype
    big_endian: bool
    start: int
    n_events: int
    has_next: bool


def describe(path: Path, dataset: int) -> DataSet:
    """Read and check the keywords, and no events."""
    from flowio.exceptions import FCSParsingError

    try:
        offset, flow = 0, _keywords(path, 0)
        for number in range(dataset):
            if (step := int(flow.text.get("nextdata", 0))) <= 0:
                raise ValueError(f"`dataset` is {dataset}, but its last data set is number {number}")
            offset += step
            flow = _keywords(path, offset)
        return _checked(path, flow, offset)
    except KeyError as error:
        cause = f"the keyword ${str(error.args[0]).upper()} is missing or malformed"
    except (FCSParsingError, EOFError, MemoryError, OverflowError):
        cause = "it is truncated, or its header claims more than it holds"
    except (ValueError, IndexError) as error:
        cause = str(error)
    raise ValueError(f"{path} cannot be read: {cause}. Copy it again, or export it again as FCS 3.1.")


def events(data: DataSet) -> Iterator[np.ndarray]:
    """Yield blocks of events × channels on the linear scale, in float64."""
    # flowio would hold the whole file, mask integers byte by byte in Python, and refuse those of 24 bits.
    step = block_rows(len(data.parameters))
    with data.path.open("rb") as file:
        file.seek(data.start)
        for first in range(0, data.n_events, step):
            count = min(step, data.n_events - first)
            stored = np.fromfile(file, dtype=data.record, count=count)
            if len(stored) < count:
                raise ValueError(f"{data.path} was truncated while it was being read. Copy it again.")
            block = np.empty((count, len(data.parameters)), order="F")
            for i, parameter in enumerate(data.parameters):
                block[:, i] = _linear(stored[f"f{i}"], parameter, big_endian=data.big_endian)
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


def _keywords(path: Path, offset: int) -> Any:
    from flowio import FlowData

    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(58)
        if not offset and not header.startswith(b"FCS"):
            raise ValueError(f"it is not an FCS file, since it starts with {header[:12]!r}")
        if len(header) < 58 or offset + int(header[18:26]) >= path.stat().st_size:
            raise EOFError
        file.seek(offset + int(header[10:18]))
        delimiter = chr(file.read(1)[0])
        flow = FlowData(file, only_text=True, ignore_offset_discrepancy=True, nextdata_offset=offset)
    # flowio joins a keyword that has an empty value to the next one, and so loses that one.
    flow.text = {key.rpartition(delimiter)[2].strip(): value.strip() for key, value in flow.text.items()}
    return flow


def _checked(path: Path, flow: Any, offset: int) -> DataSet:
    keywords = flow.text
    if keywords.get("mode", "L").upper() != "L":
        raise ValueError("it holds histograms, not a list of events")
    if (order := _BYTE_ORDERS.get(keywords["byteord"].replace(" ", ""))) is None:
        raise ValueError(f"the byte order {keywords['byteord']} is not supported")
    named = sum(bool(re.fullmatch(r"p\d+n", key)) for key in keywords)
    if not 0 < flow.channel_count <= named:
        raise ValueError(f"its header claims {flow.channel_count:,} channels, and names {named:,}")
    parameters, formats = [], []
    for n in range(1, flow.channel_count + 1):
        kind, bits = keywords.get(f"p{n}datatype", keywords["datatype"]).upper(), keywords[f"p{n}b"]
        if not bits.isdigit() or (code := _TYPES.get((kind, int(bits)))) is None:
            raise ValueError(f"values of $DATATYPE {kind} with {bits} bits are not supported")
        parameter = _parameter(n, keywords)
        if kind == "I" and parameter.decades and not parameter.limit > 0:
            raise ValueError(f"the logarithmic channel {parameter.channel!r} has no range")
        parameters.append(parameter)
        formats.append(order + code)
    record = np.dtype([(f"f{i}", code) for i, code in enumerate(formats)])
    start = offset + _data_start(path, flow, record.itemsize)
    if start + flow.event_count * record.itemsize > path.stat().st_size:
        raise EOFError
    has_next = int(keywords.get("nextdata", 0)) > 0
    return DataSet(path, keywords, parameters, record, order == ">", start, flow.event_count, has_next)


def _parameter(n: int, keywords: dict[str, str]) -> Parameter:
    channel = keywords[f"p{n}n"]
    decades, at_zero = map(float, keywords.get(f"p{n}e", "0,0").split(","))
    if decades:
        factor = at_zero or 1
    elif channel.casefold() == "time":
        factor = float(keywords.get("timestep") or 1) or 1
    else:
        factor = 1 / (float(keywords.get(f"p{n}g") or 1) or 1)
    return Parameter(channel, keywords.get(f"p{n}s", ""), float(keywords[f"p{n}r"]), decades, factor)


def _data_start(path: Path, flow: Any, event_bytes: int) -> int:
    """Choose between the two places that give the events' offsets."""
    if not flow.event_count:
        return 0
    needed = flow.event_count * event_bytes
    spans = [(flow.header["data_start"], flow.header["data_stop"])]
    if flow.version != "2.0":
        spans.append((int(flow.text["begindata"]), int(flow.text["enddata"])))
    sizes = {start: stop - start + 1 for start, stop in spans if start > 0}
    fitting = [start for start, size in sizes.items() if size >= needed > 0]
    if not fitting:
        held = max([0, *sizes.values()]) // event_bytes
        raise ValueError(f"its header claims {flow.event_count:,} events, and it holds {held:,}")
    if len(fitting) > 1:
        # Summit's keywords are off by a few bytes, and its events follow the keywords directly.
        fitting = [start for start in fitting if start == flow.header["text_stop"] + 1]
        if not fitting:
            raise ValueError(f"its header and its keywords disagree on where the events start ({sorted(sizes)})")
    if (held := sizes[fitting[0]] // event_bytes) > flow.event_count + 1:
        warn(f"{path} has room for {held:,} events, but only the {flow.event_count:,} that it declares are read.")
    return fitting[0]

"""How cells are spelt: numbers, names, and labels that must survive a spreadsheet."""

import re
from collections.abc import Collection

from scphemd._utils import listed, warn

# Missing among numbers only: among labels, "none" is a name like any other.
NOT_A_NUMBER = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none"})
# Any spelling of a number. Whether it can be read is decided later.
NUMBER_LIKE = re.compile(r"[+\-\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?%?")
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]|#{3,}|#NV|Err:\d+")

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?|mrz|mär|mai|okt|dez)"
)
_DATE = re.compile(
    rf"\d\d?(-|\. ?| ){_MONTH}\.?([- ]\d+)?|{_MONTH}[- ]\d\d|\d{{1,4}}([-/.]\d{{1,4}}){{2}}([ T][\d:]+)?", re.IGNORECASE
)
_DAY_COUNT = re.compile(r"(3[6-9]|4\d)\d{3}")  # the years 1998 to 2036, in a cell that lost its date format
_FORMULA = re.compile(r"[=@\t\r\n]|[+-](?![\d.]*$)")
_CONVERTED = re.compile(
    rf"""(?!(0|[1-9]\d{{0,10}})$)                 # whole numbers show as they are written
    ( [=+\-@\t\r\n].*                             # formulas
    | (?=\D*\d)[\d\s.,:/%$€£()+-]+                # numbers, dates, times and amounts
    | [\d.,]+e[+-]?\d+ | [\d\s:]+[ap]m | [\d:]+\s[ap]
    | \d+[\s./-]*{_MONTH}[\d\s.,/-]* | {_MONTH}[\s./-]*\d[\d\s.,/-]*
    | true | false | \#.*[!?] | \#?n/?a | nan | null | none )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# Labels that would come back as missing or as a number, unless they are quoted. Excel itself quotes 1,000.
QUOTED_LABEL = r"NA|(?![1-9]\d{0,2},\d{3}\b)[+\-\u2212]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?"


def plain(name: object) -> str:
    """Reduce a column name to what does not vary with the way it was typed."""
    return re.sub(r"[\s_.-]+", "_", str(name).strip().casefold())


def escaped(label: str, separator: str = ",") -> str:
    """Put an apostrophe before a label that a spreadsheet would run or, unless programs read the file, change."""
    bare = label.lstrip("' ")
    is_at_risk = _FORMULA.match(bare) if separator == "\t" and label[:1] != "'" else _CONVERTED.fullmatch(bare)
    return f"'{label}" if is_at_risk or (label[:1] == "'" and NUMBER_LIKE.fullmatch(bare)) else label


def unescaped(label: str) -> str:
    """Undo `escaped`."""
    return label[1:] if label.startswith("'") and escaped(label) != label else label


def quoted(cell: str, separator: str, *, is_label: bool) -> str:
    """Quote a cell that would otherwise be split or retyped."""
    # A spreadsheet splits CSV by the user's locale, and would run what follows a semicolon as a cell of its own.
    if re.search('["\r\n\t,;]' if separator == "," else '["\r\n\t]', cell) or (
        is_label and re.fullmatch(QUOTED_LABEL, cell)
    ):
        return '"' + cell.replace('"', '""') + '"'
    return cell


def report_dates(symbols: Collection[str], where: str) -> None:
    """Warn of genes such as SEPT2 and MARCH1 that have become dates."""
    dates = [symbol for symbol in symbols if _DATE.fullmatch(symbol)]
    numbers = [symbol for symbol in symbols if symbol.isdigit()]
    if 2 * len(numbers) < len(symbols) and all(map(_DAY_COUNT.fullmatch, numbers)):  # else they are Entrez ids
        dates += numbers
    if dates:
        warn(
            f"A spreadsheet turned gene symbols into dates: {listed(dict.fromkeys(dates))}. They will match no gene. "
            f"Use {where} as it was before a spreadsheet saved it."
        )

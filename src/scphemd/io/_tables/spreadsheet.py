"""What spreadsheets do to names: noticing it afterwards, and preventing it."""

import re
from collections.abc import Collection

from scphemd._utils.messages import listed, warn

_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?|mrz|mär|mai|okt|dez)"
)
_DATE = re.compile(
    rf"\d\d?(-|\. ?| ){_MONTH}\.?([- ]\d+)?|{_MONTH}[- ]\d\d|\d{{1,4}}([-/.]\d{{1,4}}){{2}}([ T][\d:]+)?", re.IGNORECASE
)
_DAY_COUNT = re.compile(r"(3[6-9]|4\d)\d{3}")  # the years 1998 to 2036, in a cell that lost its date format
_CONVERTED = re.compile(
    rf"""[=+\-@\t\r\n].*                          # formulas
    | [\d\s.,:/%$€£()+-]*\d[\d\s.,:/%$€£()+-]*    # numbers, dates, times and amounts
    | [\d.,]+e[+-]?\d+
    | [\d\s:]+[ap]m | [\d:]+\s[ap]
    | \d+[\s./-]*{_MONTH}[\d\s.,/-]* | {_MONTH}[\s./-]*\d[\d\s.,/-]*
    | true | false | \#.*[!?] | \#?n/?a | nan | null | none""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_SHOWN_AS_WRITTEN = re.compile(r"0|[1-9]\d{0,10}")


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


def escaped(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run or change, or a program take for missing."""
    bare = label.lstrip("' ")
    return f"'{label}" if _CONVERTED.fullmatch(bare) and not _SHOWN_AS_WRITTEN.fullmatch(bare) else label


def unescaped(label: str) -> str:
    """Undo `escaped`."""
    return label[1:] if label.startswith("'") and escaped(label[1:]) == label else label

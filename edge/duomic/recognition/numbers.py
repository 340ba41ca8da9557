"""English numbers, in digits and in words."""

import re
from decimal import Decimal
from functools import cache

from unicode_rbnf import FormatPurpose, RbnfEngine


@cache
def _engine() -> RbnfEngine:
    return RbnfEngine.for_language("en")


def in_words(digits: str, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> set[str]:
    """The ways to say a number such as "120" or "-2.5"."""
    number = Decimal(digits) if "." in digits else int(digits)
    texts = _engine().format_number(number, purpose).text_by_ruleset.values()
    found = {text.replace("-", " ").replace(",", "") for text in texts}
    found |= {re.sub(r"(hundred|thousand) (?!.*(hundred|thousand))", r"\1 and ", text) for text in found}
    for text in list(found):
        if text.startswith(("one hundred", "one thousand")):
            found |= {text[4:], f"a {text[4:]}"}
    return found


@cache
def in_digits() -> dict[str, str]:
    """From the words for each number up to a hundred to its digits."""
    return {text: str(number) for number in range(101) for text in in_words(str(number))}

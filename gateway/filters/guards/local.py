"""Finds the built-in kinds and the operator's patterns. RE2 searches in linear time, and without the GIL."""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from time import thread_time
from typing import Any, NamedTuple

import re2

from gateway.core.slices import utf8
from gateway.filters.guards.masking import Span
from gateway.policy.guards import Guard, expression

MOST_FINDINGS = 100_000  # of one rule in one text. The rest of such a text counts as one more
_BYTES_PER_TIMEOUT = 1024 * 1024

# RE2 has no lookaround, so a rule matches what is around its group too. A line may end in a written `\n`, as in code.
_BEFORE = r"(?:^|[^0-9A-Za-z]|\\[nrt])"
_AFTER = r"(?:$|[^0-9A-Za-z])"
_GAP = r"[ \x{a0}\x{2009}\x{202f}-]"

_KEYS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"(?:sk|gw|xai|pplx|nvapi|glpat|pypi|xox[abeprs]|xapp)-[\w-]{20,}",
    r"(?:gh[pousr]|github_pat|hf|npm|gsk|r8|whsec|shpat|dop_v1)_\w{30,}",
    r"[rs]k_(?:live|test)_\w{16,}",  # Stripe
    r"AIza[\w-]{35,}|ya29\.[\w.-]{30,}|GOCSPX-[\w-]{24,}",  # Google
    r"SG\.[\w-]{16,}\.[\w-]{30,}",  # SendGrid
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",  # a signed JWT
    r"hooks\.slack\.com/services/[\w/]{30,}",
)
_PEM_LINE = r"(?:\s|\\[nr])+(?:[A-Za-z0-9+/=]{16,}|[\w-]+: [\w,-]+)"
_PEM_END = r"(?:\s|\\[nr])*(?:[A-Za-z0-9+/=]*(?:\s|\\[nr])*-----END[A-Z ]*-----)"
_PRIVATE_KEY = rf"(-----BEGIN[A-Z ]* PRIVATE KEY(?: BLOCK)?-----(?:(?:{_PEM_LINE})+(?:{_PEM_END})?|{_PEM_END}))"
_URL_PASSWORD = r"""://[\w.%+-]*:([^\s/@:"'`<>{}$*\[\]\\]{3,})@[\w\[]"""
_BEARER = r"(?i:bearer|authorization\W{1,5}basic) ([\w.~+/-]{20,}=*)"
_SECRETS_NAME = r"(?i:passw(?:or)?d|secret|token|(?:api|access|secret|private|account)[_ -]?key)"
_ASSIGNED = rf"""{_SECRETS_NAME}\\?["']? ?(?:[:=]| is) ?\\?["']?([\w+/!@#%^*~-][\w+/!@#$%^*~.-]{{6,}}[\w+/!#$%*=-]=?)"""

_CARD_NUMBER = rf"[2-6]\d{{12,18}}|[2-6]\d{{3}}(?:{_GAP}\d{{4}}){{3}}|3\d{{3}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}"
_CARD = rf"(?:^\.?|[^0-9A-Za-z.]|\D\.|\\[nrt])({_CARD_NUMBER})(?:$|[^0-9A-Za-z.]|\.$|\.\D)"  # and no part of a decimal
# By length: how the numbers of Visa, Mastercard, American Express, Discover, Diners, JCB, UnionPay and Mir begin.
_ISSUED = {
    13: ("4",),
    14: ("30", "36", "38", "39"),
    15: ("34", "37"),
    16: ("4", "5", "6", "22", "23", "24", "25", "26", "27", "30", "35", "36", "38", "39"),
    19: ("4", "62", "65", "35"),
}

_IBAN_COUNTRIES = {  # by length
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')})\d\d(?:{_GAP}?[0-9A-Z]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)

_LETTER = r"0-9A-Za-z\x{c0}-\x{24f}"  # Latin only, since Chinese and Japanese put no space before an address
_EMAIL = rf"(?:\\[nrt])?([{_LETTER}_][{_LETTER}_.%+-]*(?:'[{_LETTER}_.]+)?@(?:[{_LETTER}-]+\.)+[A-Za-z]{{2,}})"
_FILE_ENDINGS = (b".png", b".jpg", b".jpeg", b".gif", b".webp", b".svg", b".js", b".json", b".service")
_STAND_INS = (b"pass", b"password", b"passwd", b"pwd", b"secret", b"token", b"xxx")


def _is_card(written: bytes) -> bool:
    """Whether a number starts as some network's do, and passes the Luhn check."""
    digits = "".join(filter(str.isdigit, written.decode()))
    if not digits.startswith(_ISSUED.get(len(digits), ())):
        return False
    as_they_are = map(int, digits[::-2])
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(as_they_are) + sum(doubled)) % 10 == 0


def _is_iban(written: bytes) -> bool:
    """Whether an account number passes the mod-97 check of ISO 13616."""
    plain = "".join(filter(str.isalnum, written.decode()))
    if not plain.isascii():  # where case is ignored, RE2 takes the long s for an S and the Kelvin sign for a K
        return False
    rearranged = plain[4:] + plain[:4]
    digits = "".join(str(int(each, 36)) for each in rearranged)  # A is 10, and Z is 35
    return int(digits) % 97 == 1


def _is_email(written: bytes) -> bool:
    return not written.startswith(b"git@") and not written.lower().endswith(_FILE_ENDINGS)


def _is_password(written: bytes) -> bool:
    return written.lower() not in _STAND_INS


def _has_digit(written: bytes) -> bool:
    return len(written.translate(None, b"0123456789")) < len(written)


def _is_key(written: bytes) -> bool:
    """Whether what follows a known prefix is other than a few words."""
    rest = written[4:]
    return _has_digit(rest) or rest != rest.lower()


def _looks_like_secret(written: bytes) -> bool:
    """Whether a value looks like a password or a key, and not like a number or a name in a program."""
    is_name = b"." in written or (b"_" in written and (written.islower() or written.isupper()))
    return _has_digit(written) and written.lower() != written.upper() and not is_name


class _Rule(NamedTuple):
    """An expression, of which one group is a finding if it passes a check."""

    expression: Any
    check: Callable[[bytes], bool] = bool
    group: int = 1
    overlaps: bool = False  # a true one may begin inside a false one. Only a short match can afford that search


@cache
def _built_in(kind: str) -> tuple[_Rule, ...]:
    if kind == "card":
        return (_Rule(expression(_CARD), _is_card, overlaps=True),)
    if kind == "iban":
        return (_Rule(expression(f"{_BEFORE}((?i:{_IBAN})){_AFTER}"), _is_iban, overlaps=True),)
    if kind == "email":
        return (_Rule(expression(_EMAIL), _is_email),)
    return (
        _Rule(expression(f"{_BEFORE}({'|'.join(_KEYS)})"), _is_key),
        _Rule(expression(_PRIVATE_KEY)),
        _Rule(expression(_URL_PASSWORD), _is_password),
        _Rule(expression(_BEARER), _has_digit),
        _Rule(expression(_ASSIGNED), _looks_like_secret),
    )


@cache
def _any_built_in(*kinds: str) -> Any:
    """An expression that matches wherever a rule of these kinds does. Most texts then need one search, not eight."""
    patterns = [rule.expression.pattern for kind in kinds for rule in _built_in(kind)]
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return re2.compile(b"|".join(patterns), options)


def find(guard: Guard, texts: list[str]) -> list[list[Span]]:
    """What a guard finds in each text. Only a mask needs more than the first of each kind.

    One search is linear, but an expression such as `a.*z|a` can read to the end for each of many matches. So this
    raises TimeoutError once it has taken the guard's `timeout` in CPU time, and as much again for each MiB.
    """
    kinds = guard.settings.detect
    own_rules = [(kind, _Rule(compiled, group=0)) for kind, compiled in guard.patterns]
    all_rules = [(kind, rule) for kind in kinds for rule in _built_in(kind)] + own_rules
    most = MOST_FINDINGS if guard.settings.action == "mask" else 1
    deadline = thread_time() + guard.settings.timeout * (1 + sum(map(len, texts)) / _BYTES_PER_TIMEOUT)
    found = []
    for text in texts:
        data = utf8(text)
        rules = all_rules if kinds and _any_built_in(*kinds).search(data) else own_rules
        spans = _find_in(data, rules, most, deadline)
        found.append(spans if len(data) == len(text) or not spans else _in_characters(spans, data))
    return found


def _find_in(data: bytes, rules: list[tuple[str, _Rule]], most: int, deadline: float) -> list[Span]:
    spans = []
    for kind, rule in rules:
        found = [Span(start, end, kind) for start, end in islice(_matches(rule, data, deadline), most)]
        if len(found) == MOST_FINDINGS:
            found[-1] = found[-1]._replace(end=len(data))
        spans += found
    return spans


def _matches(rule: _Rule, data: bytes, deadline: float) -> Iterator[tuple[int, int]]:
    """The start and the end, in bytes, of each match that passes the rule's check."""
    at = 0
    while at < len(data) and (match := rule.expression.search(data, at)):
        if thread_time() > deadline:
            raise TimeoutError
        start, end = match.span(rule.group)
        is_true = rule.check(data[start:end])
        if is_true:
            yield start, end
        may_hide_another = rule.overlaps and not is_true
        at = start + 1 if may_hide_another else max(end, start + 1)


def _in_characters(spans: list[Span], data: bytes) -> list[Span]:
    """Spans that count bytes, as spans that count characters."""
    characters = {0: 0}
    previous = 0
    for offset in sorted({offset for span in spans for offset in (span.start, span.end)}):
        characters[offset] = characters[previous] + len(data[previous:offset].decode(errors="ignore"))
        previous = offset
    return [Span(characters[span.start], characters[span.end], span.kind) for span in spans]

"""Tell a real credential from the stand-ins that documentation and code are full of."""

import re
from itertools import pairwise
from urllib.parse import unquote

_JUDGED = 512
"""Characters of a value that are looked at. No key is a placeholder for longer than that."""

_WORDS = (
    "placeholder|example|sample|redacted|changeme|replace|insert|dummy|fake|mock|test|your|here"
    "|goes|actual|personal|access|secret|token|key|api"
)
_STEPS = "|".join(
    f"{this}(?={following})"
    for run in ("abcdefghijklmnopqrstuvwxyz", "01234567890", "9876543210")
    for this, following in pairwise(run)
)
_COUNTING = rf"(?:{_STEPS}){{3,}}.|123|abc|xyz"
_WHOLE_WORD = re.compile(r"-(?:[A-Z]?[a-z]{2,14}|[A-Z]{2,14})\d{0,4}(?=-)")
_PREDICTABLE = re.compile(rf"{_WORDS}|{_COUNTING}|-|(.)\1{{3,}}")
_ONE_SEPARATOR = str.maketrans("_+/=.~", "------")
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

_TEMPLATE = re.compile(r"^[$%]\w+%?$|\$[({]|[{<\[].*[}>\]]|%\(|\{\{|\*\*\*|\.\.\.")
_PASSWORD_WORDS = re.compile(
    rf"p[a@]ss(?:w[o0]r?d|phrase)?|pwd?|{_WORDS}|user(?:name)?|admin|root|guest|postgres(?:ql)?"
    r"|mysql|mongo(?:db)?|redis|database|db|proxy|app|dev|local|demo|default|some|the|my|new|change"
    r"|strong|secure|super|hidden|masked|encoded|oauth|basic|foo|bar|baz|tiger|value|string|name"
    rf"|(.)\1{{2,}}|{_COUNTING}|[\W_]"
)


def is_random(value: str) -> bool:
    """Whether much is left without the words, the repeats and the counting."""
    if "EXAMPLE" in value[:48] or (len(value) <= 48 and "example" in value.lower()):
        return False  # How AWS and others mark the keys in their manuals.
    enough = min(20, len(value) * 0.5)
    return _unpredictable(value[:32]) >= enough or _unpredictable(value[:_JUDGED]) >= enough


def _unpredictable(value: str) -> int:
    rest = f"-{value.translate(_ONE_SEPARATOR)}-"
    # In mixed case, or with no separator, what looks like a word is chance.
    if not value.isalnum() and (rest.islower() or rest.isupper() or rest.istitle()):
        rest = _WHOLE_WORD.sub("", rest)
    return len(_PREDICTABLE.sub("", rest.lower()))


def is_identifier(value: str) -> bool:
    """Whether it reads like a name in a program: long pieces, with a language's share of vowels."""
    value = value[:_JUDGED]
    if not value.lower().strip("0123456789abcdef-"):
        return False
    vowels = sum(map(value.lower().count, "aeiou"))
    return len(value) >= 3.6 * len(_PIECES.findall(value)) and vowels >= 0.22 * len(value)


def is_password(value: str, user: str = "") -> bool:
    """Whether someone chose it, as opposed to `${PASSWORD}`, `mypassword` or `guest:guest`."""
    value = value[:128]
    if value == user or _TEMPLATE.search(value):
        return False
    value = unquote(value)
    if len(value) < 5 or _TEMPLATE.search(value) or re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value):
        return False
    if re.fullmatch(r"(?i)[a-z_-]*(?:password|passwd|secret|token|[_-]pass|[_-]key)", value):
        return False
    return len(_PASSWORD_WORDS.sub("", value.lower())) >= 3

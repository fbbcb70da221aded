"""Tell a real credential from the stand-ins that documentation and code are full of."""

import base64
import re
import time
from contextlib import suppress
from itertools import pairwise
from urllib.parse import unquote

_JUDGED = 512
"""Characters of a value that are looked at. No key is a placeholder for longer than that."""

_WORDS = (
    "placeholder|example|sample|redacted|changeme|replace|insert|dummy|fake|mock|test|your|here"
    "|goes|actual|personal|access|secret|token|key|api"
)
_UPWARDS = frozenset(pairwise(b"abcdefghijklmnopqrstuvwxyz"))
_DOWNWARDS = frozenset((second, first) for first, second in _UPWARDS)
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

# The openings of values that manuals print, and that models repeat: RFC 4122's and Wikipedia's
# UUIDs, FastAPI's tutorial, Azure's storage emulator, jwt.io's signature and Django's trial keys.
_PUBLISHED = (
    *("550e8400-e29b", "123e4567-e89b", "f81d4fae-7dec", "09d25e094faa6ca2", "Eby8vdM02xNOcqFl"),
    *("SflKxwRJSMeKKF2Q", "django-insecure-"),
)

_TEMPLATE = re.compile(
    r"^[$%](?:env:)?(?:[A-Za-z_]+\d*|[A-Z\d_]+|[a-z\d_]+)%?$|\$[({]|[{<\[].*[}>\]]|%\(|\{\{|\*\*\*"
    r"|\.\.\.|[xX]{6}|^[A-Z]+(?:_[A-Z]+)+$"
    r"|^(?i:[a-z_-]*(?:password|passwd|secret|token|[_-]pass|[_-]key|[_-]here))$"
)
_PASSWORD_WORDS = re.compile(
    rf"p[a@][s5]{{2}}(?:w[o0]r?[dt]|phrase)?|pwd?|{_WORDS}|user(?:name)?|admin|root|guest"
    r"|postgres(?:ql)?|mysql|mongo(?:db)?|redis|database|db|proxy|app|dev|local|demo|default|some"
    r"|the|this|my|new|change|in[_-]prod(?:uction)?|strong|secure|super|hidden|masked|encoded|oauth"
    r"|basic|foo|bar|baz|tiger|value|string|name|contraseña|motdepasse|senha"
    rf"|(.)\1{{2,}}|{_COUNTING}|[\W_]"
)
_THIS_MACHINE = re.compile(r"(?i)[^.]*|127\.[\d.]+|0\.0\.0\.0|.*\.(?:localhost|docker\.internal)")
_PLAIN_WORDS = re.compile(r"[A-Z]?[a-z]{2,14}(?:(?:[_-]?[A-Z]|[_-])[a-z]{1,14}){0,4}[_-]?\d{0,4}!?")
_UNSPEAKABLE = re.compile(r"[^aeiouy\d_-]{5}")
_UNLEET = str.maketrans("013457@$", "oieastas")


def is_random(value: str) -> bool:
    """Whether much is left without the words, the repeats and the counting."""
    if "EXAMPLE" in value[:48] or (len(value) <= 48 and "example" in value.lower()):
        return False  # How AWS and others mark the keys in their manuals.
    if value.startswith(_PUBLISHED) or _walks_the_alphabet(value[:48]):
        return False
    enough = min(20, len(value) * 0.5)
    return _unpredictable(value[:32]) >= enough or _unpredictable(value[:_JUDGED]) >= enough


def _walks_the_alphabet(value: str) -> bool:
    """As `a1B2c3D4` and `abc123def456` do."""
    steps = list(pairwise(value.lower().encode().translate(None, b"0123456789_-")))
    enough = max(8, 0.65 * len(steps))
    return any(sum(map(way.__contains__, steps)) >= enough for way in (_UPWARDS, _DOWNWARDS))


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


def is_password(value: str, user: str = "", host: str | None = None) -> bool:
    """Whether someone chose it, as opposed to `${PASSWORD}`, `mypassword` or `guest:guest`."""
    value = value[:128]
    if value in (user, host) or _TEMPLATE.search(value):
        return False
    value = unquote(value)
    if len(value) < 5 or _TEMPLATE.search(value) or not _much_is_left(value.removeprefix(user)):
        return False
    if host is not None and _THIS_MACHINE.fullmatch(host):
        # Tutorials and compose files give a local database any word at all, or "s3cr3t".
        is_words = _PLAIN_WORDS.fullmatch(value) and not _UNSPEAKABLE.search(value)
        return not is_words and _much_is_left(value.translate(_UNLEET))
    return True


def _much_is_left(password: str) -> bool:
    return len(_PASSWORD_WORDS.sub("", password.lower())) >= 3


def is_live_jwt(value: str) -> bool:
    """Samples are unsigned, cut short, copied from jwt.io or long expired."""
    _, _, rest = value.partition(".")
    payload, _, signature = rest.rpartition(".")
    if not payload or len(signature) < 20 or not is_random(signature):
        return False
    claims = decoded(payload) or ""
    expiry = re.search(r'"exp": ?(\d{1,10})\b', claims)
    return '"sub":"1234567890"' not in claims and not (expiry and int(expiry[1]) < time.time())


def decoded(value: str) -> str | None:
    """The text that `value` is the base64 of, if it is any."""
    with suppress(ValueError):
        text = base64.urlsafe_b64decode(value + "==").decode()
        return text if text.rstrip("\n").isprintable() else None
    return None

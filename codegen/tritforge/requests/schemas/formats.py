"""The values of `format` that are enforced, each as a pattern to generate from and one to check with."""

from typing import NamedTuple


class Format(NamedTuple):
    generated: str  # the usual spellings, bounded in length so that a rambling model must stop
    checked: str | None  # every spelling; None if any string passes


_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
_YEAR = r"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|{_LEAP_YEAR}-02-29)"
_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_MINUTE}:[0-5]\d(\.\d{{1,6}})?(Z|[+-]{_MINUTE})"
_ANY_TIME = rf"{_MINUTE}:([0-5]\d|60)(\.\d+)?([Zz]|[+-]{_MINUTE})"
_CLOCK = "T(#H(#M(#S)?)?|#M(#S)?|#S)"
_DURATION = f"P((#Y(#M(#D)?)?|#M(#D)?|#D)({_CLOCK})?|{_CLOCK}|#W)".replace("#", r"\d{1,4}")
_ANY_DURATION = r"P(?=.)(#Y)?(#M)?(#W)?(#D)?(T(?=.)(#H)?(#M)?(#S)?)?".replace("#", r"\d+(\.\d+)?")

_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_BYTE}(\.{_BYTE}){{3}}"
_HEX = "[0-9a-fA-F]"


def _ipv6(groups: int, last: str) -> str:
    """So many groups that end in a colon, or fewer around a `::`, and then `last`."""
    group = f"{_HEX}{{1,4}}:"
    short = [f"{f'({group}){{{n}}}' if n else ':'}:({group}){{0,{groups - 1 - n}}}" for n in range(groups)]
    return f"(({group}){{{groups}}}|{'|'.join(short)}){last}"


_IPV6 = f"{_ipv6(7, _HEX + '{1,4}')}|({_HEX}{{1,4}}:){{1,7}}:|::"

_LABEL = "[a-zA-Z0-9]{1,20}(-[a-zA-Z0-9]{1,12}){0,3}"
_DOMAIN = rf"({_LABEL}\.){{1,3}}[a-zA-Z]{{2,24}}"
_ANY_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_ANY_HOST = rf"{_ANY_LABEL}(\.{_ANY_LABEL})*"
_EMAIL = rf"[\w+'-]{{1,24}}(\.[\w+'-]{{1,19}}){{0,2}}@{_DOMAIN}"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_ANY_EMAIL = rf'({_ATOM}(\.{_ATOM})*|"([ !#-\[\]-~]|\\[ -~])*")@({_ANY_HOST}|\[[!-Z^-~]+\])'

_SCHEME = "[a-zA-Z][a-zA-Z0-9+.-]"
_IN_PATH = rf"([\w.~!$&'()*+,;=:@/?-]|%{_HEX}{{2}})"
_PATH = f"{_IN_PATH}{{0,400}}(#{_IN_PATH}{{0,100}})?"
_HOST = rf"(({_LABEL}\.){{0,3}}[a-zA-Z]{{1,24}}|{_IPV4})(:[1-9]\d{{0,3}}|:[1-5]\d{{4}})?"
_URL = f"[a-z][a-z0-9+]{{0,11}}://{_HOST}([/?]{_PATH})?"
_URI = rf"{_URL}|(urn:|mailto:|tel:|data:|file:///)[\w+]{_PATH}"
_ANY_PATH = rf"({_IN_PATH}|[\[\]])*(#{_IN_PATH}*)?"
_REFERENCE = rf"{_URI}|[\w.~-]{{0,100}}(/[\w.~-]{_PATH})?"


def _uuid(version: str, variant: str) -> Format:
    pattern = f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"
    return Format(pattern, pattern)


_UNANCHORED = {
    "date": Format(_DATE, _DATE),
    "time": Format(_TIME, _ANY_TIME),
    "date-time": Format(f"{_DATE}T{_TIME}", f"{_DATE}[Tt]{_ANY_TIME}"),
    "duration": Format(_DURATION, _ANY_DURATION),
    "email": Format(_EMAIL, _ANY_EMAIL),
    "idn-email": Format(_EMAIL, r"[^@\s]+@[^@\s]+"),
    "hostname": Format(rf"({_LABEL}\.){{0,3}}{_LABEL}", rf"(?!.{{255}}){_ANY_HOST}\.?"),
    "idn-hostname": Format(_DOMAIN, None),
    "ipv4": Format(_IPV4, _IPV4),
    "ipv6": Format(_IPV6, f"{_IPV6}|{_ipv6(6, _IPV4)}"),
    "uri": Format(_URI, f"{_SCHEME}*:{_ANY_PATH}"),
    "url": Format(_URL, f"{_SCHEME}*:{_ANY_PATH}"),
    "iri": Format(_URI, rf"{_SCHEME}*:\S*"),
    "uri-reference": Format(_REFERENCE, _ANY_PATH),
    "iri-reference": Format(_REFERENCE, r"\S*"),
    "json-pointer": Format("(/([^~]|~[01]){0,200})?", "(/([^~]|~[01])*)?"),
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(version, "[89abAB]") for version in "12345678"},  # as pydantic names them
}
FORMATS = {
    name: Format(f"^({generated})$", checked and f"^({checked})$")
    for name, (generated, checked) in _UNANCHORED.items()
}

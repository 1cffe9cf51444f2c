"""Carries the lines that a user has added to Mosquitto's files over into the new files.

A line is the user's own if `provision` would not have written it. So each function takes the file as it is
(`found`), what `provision` wrote earlier (`earlier`), and what it writes now (`new`).
"""

import re
from collections.abc import Mapping, Sequence

from sdflmq_pso.errors import InputError

# A line's meaning depends on the `user`, `listener` or `connection` line above it, which begins its section.
Sections = dict[str, list[str]]

_ACL_LINE = re.compile(
    r"#.*|user .+|(topic|pattern) ((read|write|readwrite|deny) +|(?!.* ))((\+|[^+#/]*)/)*(\+|#|[^+#/]*)"
)
_PASSWORD_LINE = re.compile(r"#.*|[^:]+:\$(6|7\$\d+|argon2id\$[^$]+\$[^$]+)(\$[A-Za-z0-9+/=]+){2}")
_OF_A_LISTENER = re.compile(r"(cert|key|ca|crl)file |require_certificate |use_identity_as_username ")
_REVOKING = re.compile(r"(plugin_opt_)?(acl_|password_|crl)file ")
_REPEATABLE = {"topic", "include_dir", "global_plugin", "#"}


def acl(found: str, earlier: Sequence[str], new: str, renamed: Mapping[str, str]) -> str:
    """`renamed` maps user names to their successors. The rights of a user who is gone become comments."""
    merged, written, theirs = _split([new], "user "), _split([*earlier, new], "user "), []
    for header, lines in _split([found], "user ").items():
        own = _without(lines, written.get(header, []))
        _check(found, own, _ACL_LINE)
        if successor := renamed.get(header.removeprefix("user ")):
            header = f"user {successor}"
        if header in merged:
            merged[header] += own
        elif header not in written:
            theirs.append(own)
        elif own:
            merged[""] += [f"# {header} had: {line}" if line.startswith("topic ") else line for line in own]
    return _join([*merged.values(), *theirs])


def passwords(found: str, earlier: Sequence[str], new: str) -> str:
    provisioned = {_user(line) for text in earlier for line in text.splitlines()}
    own = [line for line in _lines(found) if line and _user(line) not in provisioned]
    _check(found, own, _PASSWORD_LINE)
    users = set(map(_user, new.splitlines()))
    for user in (_user(line) for line in own if not line.startswith("#")):
        if user in users:
            raise InputError(f"the user {user!r:.80} would be in it twice: remove yours, or use another name")
        users.add(user)
    return new + "".join(f"{line}\n" for line in own)


def configuration(found: str, earlier: Sequence[str], new: str) -> str:
    """Where the user has given an option another value, that value stays."""
    starts = "listener ", "connection "
    sections, merged, written = (_split(texts, *starts) for texts in ([found], [new], [*earlier, new]))
    listeners = [header for header in merged if header.startswith("listener")]
    missing = [header for header in listeners if header not in sections]
    # A listener that the user has put above the general options has those in its section.
    in_place = [line for header in sections.keys() & written.keys() for line in sections[header]]
    general, theirs = _without(_general(written), in_place), []
    for header, lines in sections.items():
        own = _without(lines, written.get(header, []) + general)
        if header in written:
            _override(merged[header if header in merged else listeners[-1]], own)
        elif same_port := [one for one in missing if one.split()[:2] == header.split()[:2]]:
            # The user has bound a written listener to another address.
            missing.remove(edited := same_port[0])
            merged[edited][0] = header
            _override(merged[edited], _without(own, [header, *written[edited]]))
        else:
            theirs.append(own)
    return _join([*merged.values(), *theirs])


def _general(written: Sections) -> list[str]:
    return [
        line
        for header, lines in written.items()
        for line in lines[1:]
        if line.startswith("include_dir")
        or (header.startswith("listener") and not _OF_A_LISTENER.match(line))
    ]


def _override(lines: list[str], own: list[str]) -> None:
    options = {line.split()[0] for line in own} - _REPEATABLE
    replaced = [line for line in lines if line.split()[0] in options]
    if needed := next(filter(_REVOKING.match, replaced), None):
        raise InputError(f"revoking needs the line {needed!r}: put it back, and add your lines to that file")
    lines[:] = _without(lines, replaced) + own


def _split(texts: Sequence[str], *starts: str) -> Sections:
    """Each section's lines by its first one, without blank lines. A comment goes with the line below it."""
    sections: Sections = {"": []}
    for text in texts:
        section, comments = sections[""], []
        for line in _lines(f"{text}\n"):
            if line.startswith("#"):
                comments.append(line)
                continue
            line = " ".join(line.split(maxsplit=1))
            if line.startswith(starts):
                section = sections.setdefault(line, [])
            section += filter(None, [*comments, line])
            comments = []
    return sections


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n")]


def _join(sections: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _without(lines: list[str], others: list[str]) -> list[str]:
    dropped = set(others)
    return [line for line in lines if line not in dropped and not line.startswith("# Written by sdflmq-pso")]


def _check(found: str, lines: list[str], valid: re.Pattern[str]) -> None:
    """Mosquitto 2.1 quits when it reloads a file with a bad line."""
    if bad := next((line for line in lines if not valid.fullmatch(line)), None):
        number = [line.split() for line in _lines(found)].index(bad.split()) + 1
        raise InputError(f"Mosquitto cannot read line {number}: correct or remove it")


def _user(line: str) -> str:
    return line.partition(":")[0]

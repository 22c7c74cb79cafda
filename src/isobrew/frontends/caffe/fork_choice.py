"""Which fork a net was written for, which decides what a name means that several forks use."""

import re

_FORK_LINE = re.compile(r"\s*#+\s*fork\s*:\s*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)


def stated_fork(text: str, name: str) -> str:
    match = _FORK_LINE.match(text)
    return match[1].lower() if match else ""

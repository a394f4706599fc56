"""Which of a source's files are taken. The worker compiles the patterns, and both sides match."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Collection, NamedTuple, Sequence

OURS = ".mltrain-"
"""How the name of every file starts that is bookkeeping, and not data."""

_LITERAL = re.compile(r"(?!\.\.?$)[^*?\[\\]+")


class Pattern(NamedTuple):
    text: str
    """As the user wrote it, like a line of `.gitignore`."""
    regex: str
    """A group in it matches if it is one of a name's folders that fits, and not the name."""
    is_negated: bool


class Roots(NamedTuple):
    """All that must be asked of a store to find every file that is taken."""

    folders: list[str]
    files: list[str]


class _Matcher:
    def __init__(self, patterns: Sequence[Pattern]) -> None:
        self._last_first = [(re.compile(each.regex), each.is_negated) for each in patterns][::-1]

    def __call__(self, name: str) -> bool:
        """The last that fits the name decides, or else the last that fits one of its folders."""
        by_folder = []
        for regex, is_negated in self._last_first:
            if found := regex.search(name):
                if found.lastindex is None:
                    return not is_negated
                by_folder.append(not is_negated)
        return any(by_folder[:1])


@dataclass(frozen=True)
class Selection:
    """`exclude` wins. With no patterns, it takes all data."""

    include: Sequence[Pattern] = ()
    exclude: Sequence[Pattern] = ()

    @cached_property
    def _includes(self) -> _Matcher:
        return _Matcher(self.include)

    @cached_property
    def _excludes(self) -> _Matcher:
        return _Matcher(self.exclude)

    def takes(self, name: str) -> bool:
        if base_name(name).startswith(OURS) or (self.include and not self._includes(name)):
            return False
        return not self._excludes(name)

    def skips_folder(self, name: str) -> bool:
        if not self._may_hold_some(f"{name}/"):
            return True
        return not any(each.is_negated for each in self.exclude) and self._excludes(f"{name}/")

    def _may_hold_some(self, folder: str) -> bool:
        starts = (f"{root}/".lstrip("/") for root in self.roots.folders)
        return any(start.startswith(folder) or folder.startswith(start) for start in starts)

    def unmatched(self, taken: Collection[str]) -> list[str]:
        """Those of `include` that none of these names owes its place to."""
        wanted = filter(self._is_wanted, self.include)
        return [each.text for each in wanted if not any(map(re.compile(each.regex).search, taken))]

    def _is_wanted(self, pattern: Pattern) -> bool:
        """Not so a day of a window that another pattern takes out whole, such as a holiday."""
        name = re.sub(r"^\.?/|/$", "", pattern.text)
        samples = list(filter(re.compile(pattern.regex).search, [name, f"{name}/\0"]))
        return not pattern.is_negated and (not samples or any(map(self.takes, samples)))

    @cached_property
    def roots(self) -> Roots:
        """Only a pattern with a slash before its end is tied to the top, as in git."""
        folders, files = set(), set()
        for text in (each.text for each in self.include if not each.is_negated):
            is_anchored = "/" in text.rstrip("/") and text == text.strip()
            parts = re.sub(r"^\.?/", "", text).split("/") if is_anchored else []
            literal = list(itertools.takewhile(_LITERAL.fullmatch, parts))
            folders.add("/".join(literal))
            if parts and literal == parts:
                files.add("/".join(literal))
        outermost = {each for each in folders if folders.isdisjoint(parents(each))}
        return Roots(sorted(outermost) or [""], sorted(files & outermost))

    def __bool__(self) -> bool:
        return bool(self.include or self.exclude)

    def __str__(self) -> str:
        given = {"include": self.include, "exclude": self.exclude}
        return " and ".join(
            f"{name}={[each.text for each in value]}" for name, value in given.items() if value
        )


def base_name(name: str) -> str:
    return name.rpartition("/")[2]


def parents(name: str) -> list[str]:
    """The nearest comes first, and the top, `""`, last."""
    found = []
    while name:
        name = name.rpartition("/")[0]
        found.append(name)
    return found


def folders_of(names: Collection[str]) -> set[str]:
    """Some tools leave an empty object under the name of each of these."""
    found = {""}
    for name in names:
        while (name := name.rpartition("/")[0]) not in found:
            found.add(name)
    return found

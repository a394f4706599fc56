"""A job's inputs, from the first look at them to the check after the command."""

from __future__ import annotations

import hashlib
import os
import time
from typing import Callable

from ..environment.variables import input_variable
from ..files import show_names
from ..node import Node
from ..protocol.plan import InputTerms, Location, Plan
from ..protocol.selection import Selection
from ..protocol.staging import ABSENT, UNSURE, fingerprint, shape, short_hash
from ..stores import StoreError
from .copies import Copies
from .mounted import Mounted
from .sources import Missing, Source, Stored, Streamed, open_source
from .staged import Manifests, changed_by_others
from .views import View

_SAMPLE = 100


class _Input:
    def __init__(self, name: str, location: Location, terms: InputTerms, node: Node) -> None:
        self.name, self.terms = name, terms
        self.fingerprint: str | None = None
        self.stamp: str | None = None
        """What a checkpoint notes of it."""
        self._sizes: list[int] = []
        self._written = self._seen = time.time()
        self._node = node
        self._manifests: Manifests | None = None
        opening: Callable[[str, Location, Plan, Selection], Source] = open_source
        if location.kind == "path":
            opening = Mounted
        elif terms.streams_from and not terms.selection and location.kind != "http":
            opening = Streamed
        self.source: Source = opening(f"inputs[{name!r}]", location, node.plan, terms.selection)
        self.is_copied = not (isinstance(self.source, Mounted) or terms.streams_from)

    def look(self) -> None:
        source = self.source
        # Before the look, which finds the marker of a stage that had begun by now.
        if isinstance(source, Stored):
            self._manifests = Manifests(source, self.terms.staged)
        try:
            source.look()
        finally:
            # This is the cause, if what it wants is gone.
            if self._manifests:
                self._manifests.add_listed()
                self._manifests.require_own_data(self._node.plan.run)
        if not self.terms.is_optional:
            source.require_all()

    def settle(self, path: str) -> None:
        """Call it when the files are in place."""
        source, before, warn = self.source, self._manifests, self._node.log.warn
        if not (before and isinstance(source, Stored)):
            self.fingerprint = self.stamp = _of_content(path) if self.is_copied else None
            self._sizes = [os.path.getsize(path)] if self.is_copied else []
            return
        self._manifests = now = Manifests(source, self.terms.staged)
        now.require_own_data(self._node.plan.run)
        if now.changes_since(before):
            raise StoreError(f"{source} was staged again while this job was taking it.")
        for uri in now.unchecked():
            warn(f"The node cannot read the manifest of {uri}, so another run may have changed it.")
        if not source.is_listed:
            if isinstance(source, Mounted):
                warn(f"{source} was not listed, so it gets no fingerprint. {source.obstacle}")
            return
        if not any(entry.size for entry in source.files.values()):
            warn(f"{source} is empty.")
        if isinstance(source, Mounted) and (packed := source.packed_text()):
            warn(f"In {source}, {packed[0]} holds gzip and not text. Stage it to unpack it.")
        if absent := now.unlisted():
            if left_out := source.store.stat(absent[-_SAMPLE:]):
                raise StoreError(f"The listing of {source} left out {show_names(left_out)}.")
            warn(f"{source} has lost files since they were staged: {show_names(absent)}.")
        self.fingerprint = now.fingerprint()
        entries = source.data().values()
        self._sizes = sorted(each.size for each in entries)
        self._written = max((each.time or self._seen for each in entries), default=self._seen)
        self.stamp = self.fingerprint if self.is_copied else self._stamp_in_place(source, now)

    @property
    def shape(self) -> str:
        """A web file's fingerprint is of its content, so the worker can take the same."""
        return shape(self._sizes) if isinstance(self.source, Stored) else str(self.fingerprint)

    @property
    def view(self) -> View:
        at = self.source.location
        copies, where = self._node.plan.input_copies.get(self.name, (at.uri, ""))
        common, place = repr((copies, self._sizes)), repr((at.kind, at.uri, where))
        return View(short_hash(common), short_hash(place), self._written, self._seen)

    def _stamp_in_place(self, source: Stored, manifests: Manifests) -> str:
        # The command may write there itself, as a cache of labels does.
        is_open = isinstance(source, Mounted) and not (source.selection or source.file_name)
        if is_open and not manifests.staged_files():
            return f"{UNSURE}{self.fingerprint}"
        # Its checkpoint may also have seen what came and went meanwhile.
        changes = filter(None, manifests.latest_changes())
        return "-".join([manifests.fingerprint(only_staged=is_open), *map(str, changes)])

    def check_at_end(self) -> None:
        source, before, run = self.source, self._manifests, self._node.plan.run
        if self.is_copied or not (before and isinstance(source, Stored)):
            return
        seen, is_same = source.data(), True
        if self.fingerprint:
            try:
                source.look()
                is_same = not source.is_listed or seen.items() <= source.files.items()
            except StoreError:
                is_same = False
        if before.own:
            changes = Manifests(source, self.terms.staged).changes_since(before)
            if others := [each for each in changes if each.run != run]:
                raise changed_by_others(source, others, "while the command was reading it")
        if not is_same:
            self._node.log.warn(f"{source} is read in place, and changed while the command ran.")


class Inputs:
    def __init__(self, node: Node) -> None:
        self.variables: dict[str, str] = {}
        self.absent: set[str] = set()
        """The variables of the optional inputs that are not there."""
        self._node = node
        self._found: list[_Input] = []

    def fetch(self) -> None:
        node, plan = self._node, self._node.plan
        for name in {**plan.inputs, **plan.input_terms}:
            self._look(name, plan.input_terms.get(name, InputTerms()))
        copies = Copies(node)
        copies.require_room([each.source for each in self._found if each.is_copied])
        for each in self._found:
            place = os.path.join(node.scratch.path, "inputs", each.name)
            if each.terms.streams_from:
                is_url = "://" in each.terms.streams_from
                path = each.terms.streams_from if is_url else each.source.location.address
            elif isinstance(each.source, Mounted):
                path = each.source.place(place)
            else:
                path = copies.make(each.source, place)
            each.settle(path)
            self.variables[input_variable(each.name)] = path

    def check_at_end(self) -> None:
        for each in self._found:
            each.check_at_end()

    @property
    def stamps(self) -> dict[str, str]:
        """What a snapshot must have been trained on, to be of the same data."""
        plan = self._node.plan
        absent = {name: ABSENT for name in plan.input_terms if input_variable(name) in self.absent}
        return {**absent, **{each.name: each.stamp for each in self._found if each.stamp}}

    @property
    def views(self) -> dict[str, View]:
        """For a snapshot. Another store, or another way to one, gives a file another version."""
        return {each.name: each.view for each in self._found}

    @property
    def shapes(self) -> dict[str, str]:
        return {each.name: each.shape for each in self._found if each.fingerprint}

    @property
    def described(self) -> dict[str, dict[str, str | None]]:
        plan = self._node.plan
        return {
            **{
                n: {"url": at.streams_from, "fingerprint": None}
                for n, at in plan.input_terms.items()
            },
            **{
                each.name: {"url": each.source.location.uri, "fingerprint": each.fingerprint}
                for each in self._found
            },
        }

    def _look(self, name: str, terms: InputTerms) -> None:
        node, variable = self._node, input_variable(name)
        if terms.streams_from:
            self.variables[variable] = terms.streams_from
        if name not in node.plan.inputs:
            self.absent.update([] if terms.streams_from else [variable])
            return
        found = _Input(name, node.plan.inputs[name], terms, node)
        try:
            found.look()
            self._found.append(found)
        except Missing as missing:
            if not terms.is_optional:
                raise
            node.log.say(f"{missing} It is optional, so {variable} is not set.")
            self.variables.pop(variable, None)
            self.absent.add(variable)
        except StoreError as error:
            if error.retryable or not terms.streams_from:
                raise
            node.log.warn(f"{found.source} is passed on unchecked, for want of access. {error}")


def _of_content(path: str) -> str:
    """A web server's headers need not change with the file, nor stay the same with it."""
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return fingerprint([(os.path.basename(path), os.path.getsize(path), digest.hexdigest())])

"""How the launchers of several nodes start, stop and decide together. Rank 0 leads.

follower            leader
hello         ->                  once each has proved to be of this job
              <-    welcome       when all are there: the rank, and which start this is
              <-    (a topic)     what all must agree on, such as the checkpoint to restore
(a stage)     ->                  such as being ready for the command
              <-    (the same)    when all have come to it
              <-    ask           at any time until the verdict: look at files, or store them
answer        ->
failed        <->   failed        at any time: stop
ended         ->
              <-    verdict       after the result is stored
"""

from __future__ import annotations

import socket
import threading
import time
from dataclasses import asdict
from typing import Any, Mapping, Sequence

from ..failure import Failure, as_failure, preempted
from ..log.stream import Log
from ..process.halt import Halt, wait_until
from ..protocol.plan import Plan
from ..protocol.report import Report
from ..records import Start
from .admission import Door, enter, key_of
from .link import Link, Message, listen
from .team import RankGone, T, Team
from .topology import Topology

_WIND_DOWN = 45.0
"""Seconds, after the grace period, to wait for another rank that was told to stop."""
_HURRIED = 5.0


class Leader(Team):
    def __init__(self, plan: Plan, topology: Topology, instance: str, halt: Halt, log: Log) -> None:
        super().__init__(topology.master)
        self._master = topology.master
        self._questions = 0
        self._plan = plan
        self._door = Door(key_of(plan, instance), self._add_guest)
        self._halt = halt
        self._log = log
        self._guests: list[Link] = []
        self._followers: dict[int, Link] = {}
        self._first: Failure | None = None
        self._lock = threading.RLock()

    def meet(self, start: Start) -> Start:
        plan = self._plan
        try:
            server = listen(self._master, plan.launcher_port)
        except OSError as error:
            message = f"Rank 0 cannot listen on port {plan.launcher_port}: {error}"
            raise Failure("setup_failed", message) from None
        self._log.say(f"Waiting for {plan.nodes - 1} more node(s).")
        try:
            with server:
                server.setblocking(False)
                is_full = self._halt.wait_until(lambda: self._admit(server), plan.meeting_timeout)
        finally:
            # Also when giving up, so that those who came hear why.
            self._welcome(start)
        if stranger := self._door.stranger:
            self._log.say(f"Turned away {stranger}, which is not of this job.")
        if not is_full:
            raise Failure(
                "no_capacity",
                f"Only {len(self._followers) + 1} of {plan.nodes} nodes reached {self._master}:"
                f"{plan.launcher_port} within {plan.meeting_timeout:g} s. The others did not "
                "start, or the network keeps them out.",
            )
        return start

    def agree(self, topic: str, value: T) -> T:
        self._tell_all(topic, value=value)
        return value

    def ask(
        self, what: str, arguments: Mapping[int, Sequence[object]], patience: float = float("inf")
    ) -> dict[int, Any]:
        self._questions += 1
        others = sorted(arguments.keys() - {0})
        for rank in others:
            self._followers[rank].send(
                "ask", number=self._questions, what=what, given=arguments[rank]
            )
        own = super().ask(what, arguments)
        return {**own, **{rank: self._await_answer(rank, patience) for rank in others}}

    def _await_answer(self, rank: int, patience: float) -> Any:
        link = self._followers[rank]

        def has_answered() -> bool:
            return bool(link.heard.get("answer", {}).get("number") == self._questions)

        wait_until(lambda: has_answered() or not link.is_open, patience)
        if not has_answered():
            raise RankGone(rank)
        if "failure" in (answer := link.heard["answer"]):
            raise Failure(**answer["failure"])
        return answer["value"]

    def shared(self, topic: str) -> dict[int, Any]:
        heard = {rank: at.heard.get(f"shared {topic}") for rank, at in self._followers.items()}
        others = {rank: message["value"] for rank, message in heard.items() if message}
        return {**super().shared(topic), **others}

    def wait_for_all(self, stage: str) -> None:
        self._halt.wait_until(lambda: all(stage in at.heard for at in self._followers.values()))
        self._tell_all(stage)

    def announce(self, failure: Failure) -> None:
        with self._lock:
            if not self._first:
                self._first = failure
                self._halt.request(failure)
                self._tell_all("failed", **_to_message(failure, 0))

    def gather(self, failure: Failure | None) -> Failure | None:
        if not self._first and not self._have_all_ended():
            try:
                self._halt.wait_until(self._have_all_ended)
            except Failure as cause:
                self.announce(cause)
        # The others may be saving their shards, even if this node is being taken away.
        patience = self._plan.grace_period + (_HURRIED if self._halt.is_signalled else _WIND_DOWN)
        wait_until(self._have_all_ended, patience)
        self._read_news()
        first = self._first
        if first and first.reason == "exit_code":
            # When a node vanishes, its peers' commands may well fail before their launchers know.
            for rank, link in self._followers.items():
                if not link.is_open and not link.heard.keys() & {"failed", "ended"}:
                    return _vanished(rank)
        if first and first.rank and (last := self._followers[first.rank].heard.get("ended")):
            first.log_tail = last["log_tail"]
        return first

    def conclude(self, report: Report, status: int) -> tuple[Report, int]:
        self._tell_all("verdict", report=report.to_short_json(2**20), status=status)
        return report, status

    def _admit(self, server: socket.socket) -> bool:
        self._door.answer(server)
        return len(self._seating()) == self._plan.nodes - 1

    def _add_guest(self, connection: socket.socket) -> None:
        self._guests.append(Link(connection, lambda link: self._read_news()))

    def _seating(self) -> dict[int, Link]:
        seats: dict[int, Link] = {}
        for link in self._guests:
            if (hello := link.heard.get("hello")) and link.is_open:
                rank = hello["rank"] or len(seats) + 1
                if rank < self._plan.nodes:
                    seats[rank] = link
        return seats

    def _welcome(self, start: Start) -> None:
        with self._lock:
            self._followers = self._seating()
            self.hosts += [at.heard["hello"]["host"] for _, at in sorted(self._followers.items())]
            for rank, link in self._followers.items():
                link.send("welcome", rank=rank, start=start, hosts=self.hosts)
        self._read_news()

    def _read_news(self) -> None:
        for rank, link in self._followers.items():
            is_open = link.is_open
            if "failed" in link.heard:
                self.announce(Failure(**link.heard["failed"]))
            elif not is_open and "ended" not in link.heard:
                self.announce(_vanished(rank))

    def _have_all_ended(self) -> bool:
        return all("ended" in link.heard or not link.is_open for link in self._followers.values())

    def _tell_all(self, kind: str, /, **content: object) -> None:
        for link in self._followers.values():
            link.send(kind, **content)


class Follower(Team):
    def __init__(self, plan: Plan, topology: Topology, instance: str, halt: Halt, log: Log) -> None:
        super().__init__(topology.master)
        self.rank = topology.rank or 1
        self._master = topology.master
        self._answered = 0
        self._plan = plan
        self._key = key_of(plan, instance)
        self._given_rank = topology.rank
        self._halt = halt
        self._log = log
        self._link: Link | None = None

    @property
    def has_leader(self) -> bool:
        return bool(self._link and self._link.is_open)

    def meet(self, start: Start) -> Start:
        self._log.say(f"Waiting for rank 0 at {self._master}:{self._plan.launcher_port}.")
        welcome = self._halt.run(self._knock)
        self.hosts = welcome["hosts"]
        return Start(*welcome["start"])

    def agree(self, topic: str, value: T) -> T:
        agreed: T = self._await(topic)["value"]
        return agreed

    def share(self, topic: str, value: object) -> None:
        if self._link:
            self._link.send(f"shared {topic}", value=value)

    def wait_for_all(self, stage: str) -> None:
        assert self._link
        self._link.send(stage)
        self._await(stage)

    def announce(self, failure: Failure) -> None:
        if self._link:
            self._link.send("failed", **_to_message(failure, self.rank))

    def gather(self, failure: Failure | None) -> Failure | None:
        if self._link:
            self._link.send("ended", log_tail=self._log.tail)
        return failure

    def conclude(self, report: Report, status: int) -> tuple[Report, int]:
        """Stay until rank 0 is done, because a service ends all nodes when the first one fails."""
        link = self._link
        if not link:
            return report, status

        def is_decided() -> bool:
            return "verdict" in link.heard or not link.is_open

        def must_leave() -> object:
            return self._halt.is_pressed if self._plan.keep_on_failure else self._halt.cause()

        wait_until(lambda: is_decided() or must_leave())
        wait_until(is_decided, self._plan.grace_period + _WIND_DOWN)
        if verdict := link.heard.get("verdict"):
            return Report.from_json(verdict["report"]), verdict["status"]
        if not link.is_open and report.reason in (None, "exit_code"):
            raise _vanished(0)
        if report.succeeded:
            self._halt.check()
        return report, status

    def _knock(self) -> Message:
        """The master may not be up yet, or still be that of the start before."""
        address, problem = (self._master, self._plan.launcher_port), "It did not let this node in."
        give_up, pause = time.monotonic() + self._plan.meeting_timeout, 0.02
        while time.monotonic() < give_up:
            try:
                link = Link(enter(address, self._key), self._read_news)
                link.send("hello", host=link.own_address, rank=self._given_rank)
                if welcome := self._await_welcome(link):
                    return welcome
            except OSError as error:
                problem = str(error)
            time.sleep(pause)
            pause = min(pause * 1.2, 1.0)
        message = f"Rank 0 was not at {address[0]}:{address[1]} within "
        raise Failure("no_capacity", f"{message}{self._plan.meeting_timeout:g} s: {problem}")

    def _await_welcome(self, link: Link) -> Message | None:
        wait_until(lambda: self._link is link or not link.is_open, self._plan.meeting_timeout)
        return link.heard.get("welcome")

    def _read_news(self, link: Link) -> None:
        if "welcome" not in link.heard:
            return
        self.rank, self._link = link.heard["welcome"]["rank"], link
        if (question := link.heard.get("ask")) and question["number"] > self._answered:
            self._answered = question["number"]
            threading.Thread(target=self._answer, args=(link, question), daemon=True).start()
        if "failed" in link.heard:
            self._halt.request(Failure(**link.heard["failed"]))
        elif not link.is_open:
            self._halt.request(_vanished(0))

    def _answer(self, link: Link, question: Message) -> None:
        try:
            answer = {"value": self._handlers[question["what"]](*question["given"])}
        except Exception as error:
            answer = {"failure": _to_message(as_failure(error), self.rank)}
        if question["number"] == self._answered:
            link.send("answer", number=question["number"], **answer)

    def _await(self, kind: str) -> Message:
        link = self._link
        assert link
        self._halt.wait_until(lambda: kind in link.heard)
        return link.heard[kind]


def _vanished(rank: int) -> Failure:
    return preempted("The node went away without a word.", rank)


def _to_message(failure: Failure, own_rank: int) -> Message:
    return {**asdict(failure), "rank": own_rank if failure.rank is None else failure.rank}

"""The promises, for a job that moves. Each is held against the services, and not the ledger."""

from collections import Counter, defaultdict

from tests.properties.referee import DUPLICATE, FALSE_SUCCESS, LEAK, WASTE, require
from tests.properties.workers import After

OVERSPEND = "more than max_cost"
MOVED_A_FAILURE = "a trainer's failure moved the job"


class Referee:
    def __init__(self, fleet):
        self.fleet, self.counts = fleet, Counter()
        self.makers = {}
        """By job, the worker whose request made it."""
        self.latest_try = 0
        self._unanswered = defaultdict(set)
        """By target, the jobs that were live or new when a call to it was lost."""
        self._stopped, self._late, self._shut_out, self._written_off = set(), set(), set(), set()
        fleet.on_start = self._judge_start

    def watch(self, worker, lost):
        at = worker.at
        if isinstance(at, After) and at.is_write:
            target = self.fleet.target_of(at.call)
            for job in self.fleet.find_new_jobs() if target else ():
                self.makers[job] = worker
                self._judge_creation(worker, job)
            for job in set(self.fleet.jobs) - self._stopped:
                is_closed = at.call.endswith(f"/{job.plan.job}/closed")
                if is_closed or (job.target is target and job.is_cancelled):
                    self._judge_stop(worker, job)
        if worker.result:
            self._judge_success(worker)

    def note_silence(self, target):
        self._unanswered[target].update(job for job in self.fleet.jobs if job.is_live)

    def judge_rest(self, may_keep_empty_leases):
        """Nothing of the task is to be left."""
        require(not any(job.is_live for job in self.fleet.jobs), LEAK, self.fleet.jobs)
        for target in self.fleet.targets:
            nodes, leases, empty = target.leftovers()
            require(not (nodes or leases), LEAK, f"{nodes} nodes and {leases} leases")
            require(may_keep_empty_leases or not empty, LEAK, "a lease with no job")
            self.counts["empty leases left to expire"] += empty
        self._stopped.update(self.fleet.jobs)

    def judge_spending(self):
        """Of two jobs with one name, which only Vertex AI can have, the dearer counts."""
        for generation in {maker.generation for maker in self.makers.values()}:
            spent = self.spent(generation)
            limit = self.fleet.max_cost or spent
            require(spent <= limit, OVERSPEND, f"{spent:.2f} of {limit}")

    def spent(self, generation):
        costs = defaultdict(float)
        for job in self._own(generation):
            costs[job.sequence] = max(costs[job.sequence], job.billed_seconds * job.target.price)
        return sum(costs.values()) / 3600

    def _judge_creation(self, worker, job):
        others = [each for each in self.fleet.jobs if each.sequence != job.sequence]
        self.counts["twins"] += self._has_a_twin(job)
        if job.is_shut_out or any(each.sequence > job.sequence for each in others):
            self._late.add(job)
            self.counts["late submits"] += 1
            return
        for other in others:
            is_overdue = self.fleet.now() > (other.plan.ends_by or float("inf"))
            is_silent = other in self._unanswered[other.target]
            if is_overdue and other.target.dark_until > other.plan.ends_by:
                self._written_off.add(other)
            if other.is_live and other not in self._shut_out:
                is_unseen = is_silent or other in self._late or not other.is_listed
                is_harmless = not other.is_training and (other.is_shut_out or is_overdue)
                require(is_unseen and is_harmless, DUPLICATE, [other, job])
                self._shut_out.add(other)
                self.counts["shut out while queued"] += 1
        before = next((it for it in others if it.sequence == job.sequence - 1), None)
        if before and before.has_failed and self.makers[before].try_number == self.latest_try:
            is_excused = before in self._written_off | self._stopped or self._has_a_twin(before)
            require(is_excused, MOVED_A_FAILURE, before)

    def _judge_start(self, job):
        """A start has passed its gate."""
        others = [each for each in self.fleet.jobs if each.sequence != job.sequence]
        ahead = [each for each in others if each.is_training or each.sequence > job.sequence]
        require(not ahead, DUPLICATE, f"{job} beside {ahead}")
        own = set(self._own(self.makers[job].generation)) - self._written_off
        done = [each for each in others if each.has_trained and each in own]
        require(not done, WASTE, f"it is trained again after {done}")

    def _judge_stop(self, worker, job):
        maker = self.makers[job]
        require(maker.generation <= worker.generation, WASTE, f"a stale try stopped {job}")
        if job.is_live:
            self._stopped.add(job)
        was_seen_training = job.is_training and job.start.began <= worker.woke
        may_stop = worker.is_terminated or maker.generation < worker.generation
        require(may_stop or not was_seen_training or self._has_a_twin(job), WASTE, f"{job} stopped")

    def _judge_success(self, worker):
        trained = [job.id for job in self._own(worker.generation) if job.has_trained]
        require(trained, FALSE_SUCCESS, self.fleet.jobs)
        source = worker.result["metrics"].get("job", trained[0])
        require(source in trained, FALSE_SUCCESS, f"the metrics are those of {source}")

    def _has_a_twin(self, job):
        return sum(each.sequence == job.sequence for each in self.fleet.jobs) > 1

    def _own(self, generation):
        return [job for job, maker in self.makers.items() if maker.generation == generation]

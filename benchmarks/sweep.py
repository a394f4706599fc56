"""Replays recorded sweeps through `early_stop`'s own decisions, and through Optuna's pruner.

It is a model: `AT_ONCE` trials run side by side, an epoch takes the same time in each, and a trial
that is stopped runs `DELAY` more epochs, which stands for the time that the news takes.
"""

import json
from statistics import median

import optuna

from airflow_mltrain.lifecycle.early_stop import halving
from airflow_mltrain.model.early_stop import parse
from airflow_mltrain.model.naming import Generation
from benchmarks.sweep_recording import CURVES
from benchmarks.table import Row

AT_ONCE, DELAY = 8, 1
RULE = parse("early_stop", "accuracy")
PEER = "Optuna's SuccessiveHalvingPruner"


def ours():
    ledger = []

    def stops(index, curve, is_last):
        trial = halving.Trial(index, Generation(0))
        rungs = [(count, curve[count - 1]) for count in RULE.rungs if count <= len(curve)]
        ledger.extend(halving.at_rungs(RULE, ledger, trial, rungs, has_finished=is_last))
        if is_last:
            ledger.extend(halving.at_the_end(RULE, ledger, trial, len(curve)))
        return trial.stop_in(ledger) is not None

    return stops


def optunas():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.SuccessiveHalvingPruner(
        min_resource=RULE.after, reduction_factor=round(1 / RULE.keep)
    )
    study, trials = optuna.create_study(direction="maximize", pruner=pruner), {}

    def stops(index, curve, is_last):
        trial = trials[index] = trials.get(index) or study.ask()
        trial.report(curve[-1], len(curve))
        return trial.should_prune() and not is_last

    return stops


def replay(curves, stops, at_once, delay):
    """Give the share of the epochs that were run, and the points of accuracy that were lost."""
    waiting, epochs = list(range(len(curves))), len(curves[0])
    done, ends_at, running, stopped = [0] * len(curves), [epochs] * len(curves), [], set()
    while waiting or running:
        while waiting and len(running) < at_once:
            running.append(waiting.pop(0))
        for at in running:
            done[at] += 1
            if at not in stopped and stops(at, curves[at][: done[at]], done[at] == epochs):
                stopped.add(at)
                ends_at[at] = min(epochs, done[at] + delay)
        running = [at for at in running if done[at] < ends_at[at]]
    winner = max(curve[-1] for at, curve in enumerate(curves) if at not in stopped)
    return 100 * sum(done) / (epochs * len(curves)), max(each[-1] for each in curves) - winner


def recorded(epochs=None):
    """By seed, trial and epoch, in percent. The learning rate is constant, so a part is a sweep."""
    stored = json.loads(CURVES.read_text())
    return [
        [[100 * right / stored["held_out"] for right in curve[:epochs]] for curve in sweep]
        for sweep in stored["right_by_seed_trial_and_epoch"]
    ]


def measured(sweeps, at_once=AT_ONCE, delay=DELAY):
    """For ours and for the peer: each seed's share, and each seed's loss."""
    return [
        list(zip(*(replay(each, judge(), at_once, delay) for each in sweeps), strict=True))
        for judge in (ours, optunas)
    ]


def rows():
    sweeps = recorded()
    ends = [[curve[-1] for curve in sweep] for sweep in sweeps]
    gap = min(max(each) - median(each) for each in ends)
    assert gap >= 5, "Trials that all end alike would make any choice a good one."
    (share, loss), (its_share, its_loss) = measured(sweeps)
    found = [
        Row("Sweep: its median trial below its best, least of 5 seeds", "points", gap),
        Row("Sweep: epochs run", "%", median(share), median(its_share), PEER, "35% at most", 35),
        Row("Sweep: accuracy lost", "points", median(loss), median(its_loss), PEER, "1 at most", 1),
        Row("Sweep: accuracy lost, worst seed", "points", max(loss), max(its_loss), PEER),
    ]
    others = {
        "1 trial at a time": measured(sweeps, at_once=1),
        "all 32 at once": measured(sweeps, at_once=32),
        "a delay of 5 epochs": measured(sweeps, delay=5),
        "25 epochs in the place of 50": measured(recorded(25)),
    }
    for name, (own, its) in others.items():
        for at, (what, unit) in enumerate([("epochs run", "%"), ("accuracy lost", "points")]):
            found.append(
                Row(f"Sweep, {name}: {what}", unit, median(own[at]), median(its[at]), PEER)
            )
    return found

"""Runs the ``auto`` rule alone on a stream, with no table and no ledger."""

from dataclasses import replace

import numpy as np

from airflow_watermark.model.commits import Kind, Span
from airflow_watermark.model.times import DAY, HOUR, MINUTE
from airflow_watermark.policies.auto import codec
from airflow_watermark.policies.auto.decision import decide
from airflow_watermark.policies.auto.learner import Arrival, Learner
from airflow_watermark.store.settings import as_properties, parse_settings
from tests.support.streams import MONDAY, Scorer, commit_times

EVERY = 30 * MINUTE


def at(day, hour=0.0):
    return MONDAY + day * DAY + round(hour * HOUR)


def stored(learner):
    return codec.dump(learner, "", codec.StoredLearner())


class RuleReplay:
    """A stream's commits, and a publisher that runs after each, whether or not it has rows."""

    def __init__(self, start=MONDAY, every=EVERY, **settings):
        self.settings = parse_settings(as_properties({"completeness": "99%", **settings}))
        self.learner, self.now, self.every = Learner.starting(start, self.settings), start, every
        self.watermark, self.holes, self.releases = None, [], []
        #: For each hole, the last publish that held it.
        self.held = {}

    def copy(self, **changes):
        other = RuleReplay()
        vars(other).update(vars(self), releases=[], held={}, settings=replace(self.settings, **changes))
        other.learner = codec.load(stored(self.learner), "", self.settings)
        return other

    def commits(self, stream, until):
        landed = commit_times(stream.arrival, self.every)
        new = (landed > self.now) & (landed <= until)
        stream, landed = stream[new], landed[new]
        if not len(landed):
            return {}
        edges = np.array(list(self.settings.boundaries.between(int(stream.event.min()), until)))
        shards = stream.shard * bool(self.settings.source_column)
        keys = np.stack([stream.event, edges.searchsorted(stream.event, "right"), shards, landed])
        event, *groups = keys[:, np.lexsort(keys)]
        firsts = np.flatnonzero(np.diff(groups, prepend=-1).any(0))
        counts, commits = np.diff(firsts, append=len(event)), {}
        columns = groups[2][firsts], groups[1][firsts], event[firsts], event[firsts + counts - 1], counts
        for time, shard, *span in zip(*(column.tolist() for column in columns), strict=True):
            commits.setdefault(time, []).append(
                Span(f"shard-{shard}" if self.settings.source_column else None, *span)
            )
        return commits

    def run(self, stream, until, kind=Kind.APPEND, publish=True):
        commits = self.commits(stream, until)
        while self.now + self.every <= until:
            self.now += self.every
            if spans := commits.get(self.now):
                self.learner.observe(Arrival(self.now, spans, kind), self.settings, self.now)
            if publish:
                self.publish()
        return self

    def publish(self):
        self.decision = decide(
            self.learner, self.settings, current=self.watermark, held=self.holes, now=self.now
        )
        self.holes = self.decision.holes
        self.held |= {(hole.start, hole.end): self.now for hole in self.holes}
        if self.decision.advance_to:
            self.watermark = self.decision.advance_to
            self.releases.append((self.now, self.watermark))
        return self.decision

    def score(self, stream, start, end):
        scorer = Scorer(stream, start, end, self.every, self.settings.boundaries)
        return scorer.score(self.released(scorer.ends))

    def released(self, ends):
        times, watermarks = np.array(self.releases).T
        released = times[watermarks.searchsorted(ends)]
        for (start, end), last in self.held.items():
            inside = (start < ends) & (ends <= end)
            released[inside] = np.maximum(released[inside], last + self.every)
        return released

    def shortest(self, stream, start, end):
        """The largest share of its rows that a partition lacked at its release."""
        scorer = Scorer(stream, start, end, self.every, self.settings.boundaries)
        return scorer.lacked(self.released(scorer.ends)).max()

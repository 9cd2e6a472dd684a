"""Each canary's trial: what is stored, together with what this process has added since."""

from gateway.core.records import AttemptRecord
from gateway.quality.figures import Trial
from gateway.quality.outbox import Outbox
from gateway.quality.runs import CanarySide, Run, canary_trials
from gateway.records.outcomes import RowKey

MOST_SPOILT = 10_000


class Canaries:
    def __init__(self, outbox: Outbox) -> None:
        self.trials: dict[RowKey, Trial] = {}
        self._outbox = outbox
        self._spoilt: set[tuple[str, str]] = set()  # one conversation that fails over and over is one piece of evidence

    def withdrawn(self, scope: str, role: str, model: str) -> bool:
        trial = self.trials.get((scope, role, model))
        return trial is not None and trial.evidence is not None

    def count(self, run: Run, side: CanarySide, found: list[tuple[AttemptRecord, int]]) -> None:
        key, conversation = side[:3], (side.model, run.conversation_key)
        trial = self.trials.get(key) or self.trials.setdefault(key, Trial())
        if trial.evidence is not None or conversation in self._spoilt:
            return
        for on_canary, failed in canary_trials(side, found):
            trial.calls.count(on_canary, 1, failed)
            self._outbox.batch.trials[key].calls.count(on_canary, 1, failed)
            if failed and run.named:
                if len(self._spoilt) >= MOST_SPOILT:
                    self._spoilt.clear()
                self._spoilt.add(conversation)
            if failed and on_canary:
                self._judge(key, trial)

    def take_in(self, key: RowKey, stored: Trial) -> None:
        self.trials[key] = stored
        if (since := self._outbox.batch.trials.get(key)) is not None:
            stored.add(since)
        self._judge(key, stored)

    def _judge(self, key: RowKey, trial: Trial) -> None:
        """Takes effect here at once, and on other nodes by way of the outbox."""
        if trial.evidence is None:
            trial.judge()
            if trial.evidence is not None:
                self._outbox.batch.trials[key].evidence = trial.evidence

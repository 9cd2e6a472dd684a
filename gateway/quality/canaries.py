"""Each canary's trial: what is stored, together with what this process has added since."""

from collections.abc import Iterable

from gateway.core.shares import FairDict
from gateway.quality.figures import Trial
from gateway.quality.outbox import Outbox
from gateway.quality.runs import REJECTIONS, CanarySide, Results, Run, canary_trials
from gateway.records.outcomes import RowKey

MOST_FAILED_CONVERSATIONS = 10_000


class Canaries:
    """Counts calls towards each canary's trial, and withdraws a canary that is clearly worse than its control."""

    def __init__(self, outbox: Outbox) -> None:
        self.trials: dict[RowKey, Trial] = {}
        self._outbox = outbox
        # By canary model and conversation. One that fails over and over is one piece of evidence.
        self._failed_conversations: FairDict[tuple[str, str], None] = FairDict(MOST_FAILED_CONVERSATIONS)

    def withdrawn(self, scope: str, role: str, model: str, tenant: str) -> bool:
        trial = self.trials.get((scope, role, model))
        return trial is not None and trial.withdrawn_for(tenant)

    def count(self, run: Run, side: CanarySide, results: Results) -> None:
        """Adds a request to its canary's trial."""
        key = side[:3]  # `side.key`, without the cost of a call
        trial = self.trials.get(key)
        if trial is None:
            trial = Trial()
            self.trials[key] = trial
        conversation = (side.model, run.conversation_key)
        tenant = run.trace.tenant
        if trial.withdrawn_for(tenant) or conversation in self._failed_conversations:
            return
        for on_canary, failed, attempt in canary_trials(side, run.attempts, results):
            added = Trial()
            for whole in trial, added:
                for each in whole.counting(side.scope, tenant):
                    each.calls.count(on_canary, failed)
                    if attempt.outcome == "ok":
                        (each.canary_answers if on_canary else each.control_answers).count(attempt)
            self._outbox.add_trial(key, added)
            # Unnamed conversations that open alike share a key, and a client that is stuck repeats its bad request.
            if failed and (run.named or run.attempts[0].outcome in REJECTIONS):
                self._failed_conversations.put(run.trace.tenant, conversation, None)
            if failed and on_canary:
                self._judge(key, trial, [] if side.scope else [tenant])

    def take_in(self, key: RowKey, stored: Trial) -> None:
        """Replaces a trial with the stored one, plus what this process has yet to write."""
        self.trials[key] = stored
        unwritten = self._outbox.batch.trials.get(key)
        if unwritten is not None:
            stored.add(unwritten)
        self._judge(key, stored, stored.tenants)

    def _judge(self, key: RowKey, trial: Trial, tenants: Iterable[str]) -> None:
        """Withdraws a canary that is clearly worse: here at once, and on other nodes by way of the outbox."""
        if trial.evidence is not None:
            return
        for tenant in tenants:
            part = trial.tenants[tenant]
            if part.evidence is None:
                part.judge(tenant)
                if part.evidence is not None:
                    self._outbox.batch.trials[key].tenants.setdefault(tenant, Trial()).evidence = part.evidence
        trial.judge()
        if trial.evidence is not None:
            self._outbox.batch.trials[key].evidence = trial.evidence

"""Model figures, reported outcomes and canaries, on one node and on several."""

import asyncio
import time
from random import Random

import pytest
from sqlalchemy import func, select

from gateway.core.errors import GatewayError
from gateway.core.records import AttemptRecord, ContractResult, Trace, new_request_id
from gateway.quality import CanarySide, Outcome, Quality, Run, models, run_index
from gateway.records import outcomes, schema
from gateway.records.database import Database, unavailable
from gateway.records.ledger import Ledger
from gateway.routing.auto import WINDOW, order, wilson
from gateway.routing.canary import Arm
from gateway.state import open_state

MOST_ROWS = 10  # in memory
KEPT = ContractResult("observe", True)
BROKEN = ContractResult("observe", False, "tool_name")


class Node:
    """One gateway process, as far as quality goes."""

    def __init__(self, directory, postgres, state):
        self.db = Database(directory, postgres)
        self.ledger = Ledger(self.db, directory, 3600, most_rows=MOST_ROWS)
        self.quality = Quality(self.db, state, self.ledger, directory)
        self.withdrawals = []
        self.quality.on_withdrawal = lambda *event: self.withdrawals.append(event)

    async def start(self):
        await self.db.open()
        await self.ledger.start()
        await self.quality.start()
        return self

    async def close(self):
        for part in self.quality, self.ledger, self.db:
            await part.close()

    def call(self, *tries, name="", settle_after=0, canary=None, role="chat", tenant="acme", key="p#1", **fields):
        """Each try is "model", "model:outcome" or "model:outcome:reason"."""
        now = time.time()
        trace = Trace(new_request_id(now), now, "chat", tenant, "bot", role, conversation=name, **fields)
        trace.policy_digest = repr((settle_after, canary))
        attempts = []
        for number, text in enumerate(tries):
            model, outcome, reason = [*text.split(":"), "", ""][:3]
            reason = reason or ("fallback" if number else "first")
            attempt = AttemptRecord(
                f"{trace.id}-{number:02}", trace.id, now, tenant, "bot", role, model, "p", key, reason
            )
            attempt.outcome = outcome or "ok"
            attempt.input_tokens = 10
            attempt.cost = 500
            attempt.duration_ms = 40
            self.ledger.begin(attempt)
            self.ledger.end(attempt)
            attempts.append(attempt)
        trace.results = self.quality.observe(
            Run(trace, attempts, name or trace.id, bool(name), settle_after, 0.5, canary)
        )
        self.ledger.trace(trace)
        return trace.id

    def report(self, passed=True, tenant="acme", agent="bot", later=0, **fields):
        return self.quality.report(tenant, agent, Outcome(passed=passed, **fields), time.time() + later)

    async def table(self):
        return {row.model: row for row in await self.quality.performance()}

    def rows(self, table):
        return self.db.read(lambda connection: connection.scalar(select(func.count()).select_from(table)))


@pytest.fixture
async def start(tmp_path, any_postgres_url):
    nodes = []
    state = await open_state(None)

    async def start(own_state=None):
        nodes.append(await Node(tmp_path, any_postgres_url, own_state or state).start())
        return nodes[-1]

    yield start
    for node in nodes:
        await node.close()


@pytest.fixture
async def node(start):
    return await start()


async def refused(report):
    with pytest.raises(GatewayError) as caught:
        await report
    return caught.value.status


async def test_provider_and_contract_success_are_apart_and_callers_faults_count_for_nothing(node):
    node.call("a:overloaded", "b", contract=KEPT)
    node.call("a", contract=BROKEN)
    node.call("a", "b:ok:escalation", contract=KEPT)
    node.call("a", contract=KEPT)
    node.call("a", contract=ContractResult("observe", False, "unchecked_schema"))
    for fault in "bad_request", "cancelled", "context_overflow", "content_refusal":
        node.call(f"a:{fault}")
    a, b = (await node.table()).values()
    assert (a.attempts, a.provider_success, a.contracts_checked, a.contract_success) == (5, 0.8, 3, 1 / 3)
    assert (b.attempts, b.provider_success, b.contract_success, b.quality) == (2, 1, 1, "insufficient data")
    assert await node.rows(outcomes.steps) == await node.rows(outcomes.outcomes) == 0
    assert await node.quality.performance("other") == await node.quality.performance("acme", "tool") == []


async def test_the_pass_goes_to_the_model_that_the_work_ended_on(node):
    node.call("left", name="job")
    node.call("broke:timeout", "last", name="job")
    await node.quality.sync()
    request_id = node.call("last", name="job")
    accepted = await node.report(request_id=request_id)
    assert (accepted.models, accepted.passed, accepted.settled) == (["last"], True, True)
    table = await node.table()
    assert {m: (r.settled, r.passes) for m, r in table.items()} == {"left": (0, 0), "broke": (1, 0), "last": (1, 1)}
    last = table["last"]
    assert (last.tokens, last.time_ms, last.cost_usd, last.quality) == (20, 80, 1e-6, wilson(1, 1))
    assert await refused(node.report(False, conversation="job")) == 409


async def test_an_outcome_counts_only_once_it_settles_and_outlives_the_trace(node, start):
    request_id = node.call("a", settle_after=100)
    first = await node.report(request_id=request_id)
    second = await node.report(request_id=request_id, score=0.4, later=50)
    assert (second.revised, second.passed, second.settled, second.settles_at) == (True, False, False, first.settles_at)
    assert (await node.table())["a"].settled == 0
    assert await refused(node.report(request_id=request_id, later=101)) == 409
    await node.ledger.flush()
    await node.db.write(lambda connection: connection.execute(schema.requests.delete()))
    other = await start()
    await asyncio.gather(*(each.quality.sync(time.time() + 101) for each in (node, other)))
    row = (await other.table())["a"]
    assert (row.settled, row.passes, row.quality) == (1, 0, 0)


async def test_a_wrong_report_changes_nothing(node, monkeypatch):
    monkeypatch.setattr(run_index, "REPORT_WAITS", ())
    request_id = node.call("a", name="job")
    for status, fields in [
        (404, {"conversation": "nobody\0\ud83d"}),
        (404, {"request_id": "req_\0"}),
        (404, {"conversation": "job", "tenant": "other"}),
        (404, {"request_id": request_id, "tenant": "other"}),
        (404, {"conversation": "job", "agent": "other"}),
        (400, {"conversation": "job", "score": 1.5}),
        (400, {"conversation": "job", "score": float("nan")}),
        (400, {"conversation": "job", "request_id": request_id}),
        (400, {}),
    ]:
        assert await refused(node.report(**fields)) == status
    assert await node.rows(outcomes.outcomes) == 0


async def test_another_node_takes_a_report_as_soon_as_the_reply_has_ended(start, any_redis_url):
    states = [await open_state(any_redis_url) for _ in range(2)] if any_redis_url else [None, None]
    one, two = [await start(state) for state in states]
    assert (await two.report(request_id=one.call("a", settle_after=60))).settled is False
    assert (await two.report(request_id=one.call("a", name="short"))).models == ["a"]
    one.call("a", name="long")
    await one.ledger.flush()
    one.call("a:timeout", "b", name="long")
    await asyncio.sleep(0.03)  # the reply's way to the caller and the report's way back
    assert (await two.report(conversation="long")).models == ["b"]
    for state in filter(None, states):
        await state.close()


async def test_reports_at_once_on_two_nodes_count_once(start):
    one = await start()
    two = await start()
    one.call("a", name="job")
    await one.quality.sync()
    reports = await asyncio.gather(*(n.report(conversation="job") for n in (one, two) * 3), return_exceptions=True)
    assert sum(not isinstance(each, GatewayError) for each in reports) == 1
    assert (await two.table())["a"].settled == 1


async def test_a_report_that_was_overtaken_cannot_revise_what_settled_at_once(node):
    node.call("a", name="job")
    await node.report(conversation="job", later=60)
    with pytest.raises(GatewayError, match="settled"):
        await node.report(False, conversation="job")


async def test_auto_finds_the_best_model_and_leaves_it_when_it_gets_worse(node, start):
    random = Random(7).random

    async def run(rates, conversations):
        chosen = []
        for number in range(conversations):
            [model, *_], reason = order(list(rates), node.quality.scores("acme", "chat", ""), "quality", 20, True)
            node.quality.decided("acme", "chat", "", model, reason)
            await node.report(random() < rates[model], request_id=node.call(model))
            chosen.append(model)
            if number % 20 == 0:
                await node.quality.sync()
        return chosen

    rates = {"poor": 0.3, "fair": 0.6, "good": 0.9}
    await run(rates, 400)
    assert (await run(rates, 100)).count("good") >= 75
    assert (await run(rates | {"good": 0.1}, 350))[-100:].count("fair") >= 75
    await node.quality.sync()
    scores = (await start()).quality.scores("acme", "chat", "")
    assert scores == node.quality.scores("acme", "chat", "")
    assert (scores.decisions, scores.records["good"].settled) == (850, WINDOW)
    assert scores.explorations <= 170


async def test_categories_are_bounded_and_a_new_one_leans_on_its_role(node):
    await node.report(request_id=node.call("a", category="sums\0"))
    await node.report(False, request_id=node.call("a", category="poems"))
    await node.quality.sync()
    records = {c: node.quality.scores("acme", "chat", c).records["a"] for c in ("sums\0", "poems", "new")}
    assert [(record.passes, record.settled) for record in records.values()] == [(1, 1), (0, 1), (1, 2)]
    assert node.quality.scores("other", "chat", "poems").records == {}
    for number in range(3 * models.MOST_CATEGORIES):
        node.call("a", category=str(number))
    rows = await node.quality.performance()
    assert (len(rows), sum(row.attempts for row in rows)) == (models.MOST_CATEGORIES + 1, 302)


def side(on_canary, scope=""):
    return CanarySide(scope, "chat", "new", on_canary)


async def test_a_bad_canary_is_withdrawn_everywhere_once_and_can_be_reinstated(start):
    one = await start()
    two = await start()
    random = Random(3).random
    calls = 0
    while not one.quality.withdrawn("", "chat", "new", "acme"):
        calls += 1
        one.call(*(["new:server_error", "new:ok:retry"] if random() < 0.3 else ["new"]), canary=side(True), role="tool")
        for _ in range(9):
            one.call("old", canary=side(False), contract=BROKEN if random() < 0.02 else KEPT)
        assert calls <= 100
    async with asyncio.timeout(10):
        while not two.quality.withdrawn("", "chat", "new", "acme"):
            await asyncio.sleep(0.02)
    three = await start()
    assert three.quality.withdrawn("", "chat", "new", "acme")
    assert not three.quality.withdrawn("acme", "chat", "new", "acme")
    [[status], *_] = [await each.quality.canaries() for each in (one, two, three)]
    assert (status.withdrawn, status.calls.canary.trials, status.evidence.signal) == (True, calls, "calls")
    assert one.withdrawals + two.withdrawals + three.withdrawals == [("", "chat", "new", status.evidence)]
    [others] = await one.quality.canaries("globex")
    assert (others.calls.canary, others.evidence, others.cost_usd.canary) == (Arm(), None, None)

    await two.quality.reinstate("", "chat", "new")
    [status] = await one.quality.canaries()
    assert (status.withdrawn, status.calls.canary) == (False, Arm())
    assert await refused(two.quality.reinstate("", "chat", "new")) == 404


async def test_settled_outcomes_withdraw_a_canary_that_always_answers(node):
    for number in range(60):
        new = number % 2 == 0
        node.call("new" if new else "old", name=str(number), canary=side(new, "acme"), settle_after=100)
        await node.report(not new, conversation=str(number))
    await node.quality.sync()
    assert node.withdrawals == []
    await node.quality.sync(time.time() + 101)
    [(scope, _, _, evidence)] = node.withdrawals
    assert (scope, evidence.signal, evidence.canary, evidence.control) == ("acme", "outcomes", Arm(30, 30), Arm(30, 0))


@pytest.mark.parametrize("signal", ["calls", "outcomes"])
async def test_one_tenant_withdraws_the_platforms_canary_for_itself_and_two_for_everyone(node, signal):
    async def work(tenant, *, fails):
        for number in range(40):
            new = number % 2 == 0
            name = f"{tenant}-{number}-{fails}"
            bad = new and fails
            tried = "new:timeout" if bad and signal == "calls" else "new" if new else "old"
            node.call(tried, name=name, canary=side(new), tenant=tenant)
            if signal == "outcomes":
                await node.report(not bad, tenant=tenant, conversation=name)
        await node.quality.sync()
        return [name for name in "abcd" if node.quality.withdrawn("", "chat", "new", name)]

    assert await work("a", fails=True) == ["a"]
    node.call("new", canary=side(True), tenant="b")
    [status] = await node.quality.canaries()
    assert (status.withdrawn, status.withdrawn_for) == (False, ["a"])
    await work("c", fails=True)
    assert await work("d", fails=True) == list("abcd")
    assert {"a", ""} <= {evidence.tenant for *_, evidence in node.withdrawals}
    await node.quality.reinstate("", "chat", "new")
    assert await work("a", fails=False) == []


async def test_many_small_tenants_withdraw_the_platforms_canary_together(node):
    for number in range(20):
        node.call("old", canary=side(False), tenant=f"t{number}")
        node.call("new:server_error", canary=side(True), tenant=f"t{number}")
    assert node.quality.withdrawn("", "chat", "new", "another")


async def test_a_canary_that_turns_bad_after_a_long_good_run_is_soon_withdrawn(node):
    for _ in range(5):
        for _ in range(600):
            node.call("old", canary=side(False))
            node.call("new", canary=side(True))
        await node.quality.sync()
    for _ in range(25):  # under the one percentage point that its whole life would need
        node.call("old", canary=side(False))
        node.call("new:server_error", canary=side(True))
    [status] = await node.quality.canaries()
    assert (status.withdrawn, status.evidence.canary) == (True, Arm(25, 25))
    assert (status.latency_ms.canary, status.cost_usd.control) == (40, 500e-9)


async def test_what_is_no_evidence_against_a_canary(node):
    for _ in range(100):
        node.call("old", canary=side(False))
        node.call("new", canary=side(True), name="stuck", contract=BROKEN)
        node.call("new:content_refusal", canary=side(True))
        node.call("new:auth", canary=side(True), key="acme/p#1")
    [status] = await node.quality.canaries()
    assert (status.withdrawn, status.calls.canary) == (False, Arm(1, 1))


@pytest.mark.parametrize("rejection", ["bad_request", "unsupported", "context_overflow", "unknown"])
async def test_a_canary_that_rejects_what_its_control_answers_is_withdrawn(node, rejection):
    for _ in range(20):
        node.call("old", canary=side(False))
        node.call(f"new:{rejection}", canary=side(True))
    assert node.quality.withdrawn("", "chat", "new", "acme")


async def test_rejections_count_on_both_sides_unless_they_were_mended(node):
    for _ in range(20):
        node.call("old:bad_request", canary=side(False))
        node.call("new:bad_request", canary=side(True))
        node.call("new:unsupported", "new:ok:retry", canary=side(True))
        node.call("old:bad_request", "old:ok:retry", canary=side(False))
    [status] = await node.quality.canaries()
    assert (status.withdrawn, status.calls.canary, status.calls.control) == (False, Arm(40, 20), Arm(40, 20))


async def test_a_canary_with_all_the_traffic_is_held_against_its_fallback(node):
    for _ in range(20):
        node.call("new:timeout", "old", canary=side(True))
    assert node.quality.withdrawn("", "chat", "new", "acme")


async def test_a_write_that_only_seemed_to_fail_is_not_counted_twice(node, monkeypatch):
    write = node.db.write

    async def commits_then_fails(work):
        await write(work)
        raise unavailable()

    node.call("a", name="job")
    with monkeypatch.context() as patch:
        patch.setattr(node.db, "write", commits_then_fails)
        assert await refused(node.quality.sync()) == 503
    node.call("a", name="job")
    await node.ledger.flush()
    assert (await node.table())["a"].attempts == await node.rows(outcomes.steps) == 2


async def test_old_steps_expire(node):
    node.call("a", name="job")
    await node.ledger.flush()
    today = int(time.time() // 86400)
    for day, left in (today + outcomes.KEEP_DAYS - 1, 1), (today + outcomes.KEEP_DAYS + 1, 0):
        await node.db.write(lambda connection, day=day: outcomes.expire(connection, day))
        assert await node.rows(outcomes.steps) == left


async def test_results_add_to_those_that_an_earlier_release_counted(node):
    earlier = {("acme", "chat", "", "a"): b'{"results": [3, 0, 0, 1]}'}
    await node.db.write(lambda connection: outcomes.save(connection, outcomes.performance, earlier))
    node.call("a")
    row = (await node.table())["a"]
    assert (row.attempts, row.provider_success) == (5, 0.8)


async def test_no_run_is_lost_when_more_wait_than_memory_holds(node):
    for number in range(3 * MOST_ROWS):
        node.call("a", name=str(number))
    for number in 0, 3 * MOST_ROWS - 1:
        assert (await node.report(conversation=str(number))).models == ["a"]
    assert await node.rows(outcomes.steps) == 3 * MOST_ROWS


async def test_a_batch_that_was_stored_just_before_its_process_died_counts_once(node, start, monkeypatch):
    write = node.db.write

    async def commits_then_fails(work):
        await write(work)
        raise unavailable()

    node.quality.decided("acme", "chat", "", "a", "")
    monkeypatch.setattr(node.db, "write", commits_then_fails)
    assert await refused(node.quality.sync()) == 503
    node.quality.decided("acme", "chat", "", "a", "")
    await node.quality.close()
    await node.ledger.disk.synced()  # and only then are its files unlocked
    assert (await (await start()).table())["a"].runs == 2

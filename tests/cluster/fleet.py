"""A gateway in each of its shapes. TEST_FULL=1 runs the long versions of these tests."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle

from gateway.sim import Answer, Usage
from tests import services
from tests.harness import APIS, eventually

FULL = os.environ.get("TEST_FULL") == "1"
SHAPES = {"one process": (), "workers": ("redis",), "nodes": ("redis", "postgres")}
CALL = 1_000_000  # nano-dollars: what `paid` costs on a model at PRICE, and what a call of 100 output tokens holds
PRICE = {"input": 0, "output": 10}


def paid(**how):
    return Answer(usage=Usage(10, 100), **how)


def key(tenant, agent="bot"):
    return f"{tenant}-{agent}-key-0123456789abcdef"


def worth(calls, period="monthly", **more):
    return {"budget": {f"{period}_usd": calls * CALL / 1e9, **more}}


def settings(sim, models, roles, tenants, **more):
    """Models are the simulator's, at PRICE unless they say otherwise. Tenants get the agents `bot` and `peer`."""
    return {
        "providers": {"sim": {"base_url": sim.url, "apis": list(APIS)}},
        "models": {name: {"provider": "sim", "price": PRICE, **own} for name, own in models.items()},
        "defaults": {"retries": 0},
        "roles": roles,
        "tenants": {
            name: {"agents": {agent: {"key": key(name, agent)} for agent in ("bot", "peer")}, **own}
            for name, own in tenants.items()
        },
        **more,
    }


def at_once(work, count, threads=None):
    with ThreadPoolExecutor(threads or count) as pool:
        return list(pool.map(work, range(count)))


def logged(node, event):
    """Like `node.logs(event)`, without parsing thousands of other lines."""
    return [json.loads(line) for line in re.findall(rf'(?m)^{{.*"event":"{event}".*}}$', node.output())]


def processes(node):
    """The ids of those that serve calls, oldest first."""
    dead = {line["pid"] for line in logged(node, "worker_died")}
    return [line["pid"] for line in logged(node, "worker_started") if line["pid"] not in dead] or [node.process.pid]


@contextmanager
def stores(shape):
    """The `store` settings of a shape, for fixtures of any scope."""
    with ExitStack() as stack:
        made = {name: contextmanager(getattr(services, f"{name}_url").__wrapped__) for name in SHAPES[shape]}
        yield {name: stack.enter_context(make()) for name, make in made.items()}


class Fleet:
    """Calls go to each node in turn."""

    def __init__(self, start, shape, written, **options):
        workers = 2 if shape == "workers" else None
        self.nodes = [start(written, workers=workers, **options) for _ in range(2 if shape == "nodes" else 1)]
        eventually(lambda: len(self.nodes[0].logs("listening")) == (workers or 1), 60, "every worker")
        self.admin = self.nodes[0].admin
        self._turns = cycle(self.nodes)

    def call(self, tenant, role="chat", **options):
        return next(self._turns).call(role=role, **{"key": key(tenant), "max_tokens": 100, **options})

    def begin(self, tenant, role="chat", **options):
        return next(self._turns).begin(role=role, **{"key": key(tenant), "max_tokens": 100, **options})

    def served(self, tenant, role="chat", **options):
        """Repeats a call while the answer is 503."""
        return eventually(lambda: (reply := self.call(tenant, role, **options)).status != 503 and reply, 30)

    def ledger(self, tenant, at_least=0):
        def rows():
            found, after = [], ""
            while after is not None:
                if (reply := self.admin(f"/attempts?tenant={tenant}&limit=1000&after={after}")).status != 200:
                    return None
                found, after = found + reply.json["data"], reply.json["next"]
            return len(found) >= at_least and (found[::-1],)

        return eventually(rows, 30, f"{at_least} attempts")[0]

    def statuses(self, tenant, period="monthly"):
        """What is spent and held, as each node has it."""
        found = (node.admin(f"/budgets?tenant={tenant}").json["data"][0][period] for node in self.nodes)
        return {(each["spent_nano_usd"], each["held_nano_usd"]) for each in found}

    def settles_at(self, tenant, spent, period="monthly"):
        eventually(lambda: self.statuses(tenant, period) == {(spent, 0)}, 30, f"{spent} spent and nothing held")
        eventually(lambda: self.admin(f"/spend?tenant={tenant}").json["total"]["cost_nano_usd"] == spent, what="spend")

    def kill(self):
        for node in self.nodes:
            node.kill()

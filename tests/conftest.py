"""Fixtures for every test: a simulated provider, and real gateway processes in front of it."""

import gc
import os

import pytest
import trustme
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.harness")

from gateway.records.disk import Disk  # noqa: E402
from gateway.sim import Simulator  # noqa: E402
from tests.harness import Gateway  # noqa: E402

pytest_plugins = ["tests.services"]
collect_ignore = ["release"]  # unless named, as `make release-checks` does

# A test that loses its loopback address meets a closed port, and not a real provider.
os.environ |= {"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": "127.0.0.1,localhost,::1"}

Gateway.forks = True

SLOW = (
    # They run a browser, a real coding agent or a real model.
    "tests/agents/",
    "tests/console/",
    "tests/real_model/",
    "tests/filters/guards/test_presidio.py",
    # It runs tests of its own, on a copy of the package.
    "tests/docs/test_extending.py",
    # They make thousands of calls for one verdict.
    "tests/fuzz/",
    "tests/quality/test_quality.py::test_auto_finds_the_best_model",
    "tests/web/test_outcomes.py::test_outcomes_lead_auto",
    "tests/routing/test_canary.py::test_an_equal_canary_stays",
    "tests/routing/test_canary.py::test_a_bad_canary_goes",
)
# These begin first, so that no worker is left alone with one at the end.
LONGEST = (
    "tests/agents/",
    "tests/proxy/test_fallback.py",
    "tests/console/",
    "tests/docs/",
    "tests/deploy/",
    "tests/test_demo.py",
    "tests/cluster/",
    "tests/tenants/",
    "tests/upstream/",
)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the collector of garbage off the SDKs' million objects, while they are imported and ever after."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")
    yield
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """More workers than cores, since tests spend half of their time waiting. Each takes about 600 MB."""
    return min(os.cpu_count() + 3, 10)


@pytest.fixture(scope="session", autouse=True)
def _no_public_certificates(tmp_path_factory):
    """No test needs them, and each client of an SDK would take 20 ms to read them."""
    file = tmp_path_factory.mktemp("certificates") / "authority.pem"
    trustme.CA().cert_pem.write_to_path(file)
    os.environ["SSL_CERT_FILE"] = str(file)


def _simulator():
    """A simulated provider on its own thread. `url` ends in /v1."""
    with Simulator().in_thread() as simulator:
        yield simulator


def _gateways(tmp_path_factory):
    """`start(settings, env=None, workers=None, data_dir=None)` gives a `Gateway` that is ready."""
    started = []

    def start(settings, **options):
        started.append(Gateway(tmp_path_factory.mktemp("gateway"), settings, **options))
        return started[-1].start()

    yield start
    for gateway in started:
        gateway.kill()
        print(gateway.output()[-8000:])  # Shown when the test fails.


sim = pytest.fixture(_simulator, name="sim")
start_gateway = pytest.fixture(_gateways, name="start_gateway")

# For a matrix of scenarios that share one process.
module_sim = pytest.fixture(_simulator, name="module_sim", scope="module")
start_module_gateway = pytest.fixture(_gateways, name="start_module_gateway", scope="module")


@pytest.fixture
async def disk(tmp_path):
    disk = Disk(tmp_path)
    disk.start()
    yield disk
    disk.close()

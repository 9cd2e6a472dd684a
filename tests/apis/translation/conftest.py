"""The least that stands between a real SDK and a simulated provider of another API."""

import json

import aiohttp
import anthropic
import openai
import pytest
from aiohttp import web

from gateway.sim import Simulator
from tests.apis.translation.samples import PATHS, model, translate


class Bridge:
    """Sends every call to the model `m`, which speaks `target` and is as strict as its real provider."""

    def __init__(self, sim, session):
        self.sim, self.session = sim, session
        self.sent = []  # to callers

    def to(self, target, *steps, strict=True):
        self.target = target
        self.sim.script("m", *steps)
        if strict:
            self.sim.strict("m", {"chat": "deepseek", "responses": "openai", "messages": "anthropic"}[target])

    async def handle(self, request):
        source = next(api for api, path in PATHS.items() if request.path.endswith(path))
        data = json.loads(await request.read())
        translation = translate(source, self.target, data, model())
        if self.target == "chat" and data.get("stream"):
            translation.request["stream_options"] = {"include_usage": True}
        body = json.dumps(translation.request)
        async with self.session.post(self.sim.url + PATHS[self.target], data=body) as reply:
            said = await reply.read()
        if reply.status != 200:
            return web.json_response(json.loads(said), status=400)
        if data.get("stream"):
            events = [translation.feed(event + b"\n\n") for event in said.split(b"\n\n")]
            self.sent.append(b"".join(events) + translation.finish())
            return web.Response(body=self.sent[-1], content_type="text/event-stream")
        self.sent.append(translation.reply(said))
        return web.Response(body=self.sent[-1], content_type="application/json")


@pytest.fixture
async def bridge():
    async with Simulator() as sim, aiohttp.ClientSession() as session:
        bridge = Bridge(sim, session)
        runner = web.ServerRunner(web.Server(bridge.handle), shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with (
            openai.AsyncOpenAI(base_url=origin + "/v1", api_key="key", max_retries=0) as bridge.openai,
            anthropic.AsyncAnthropic(base_url=origin, api_key="key", max_retries=0) as bridge.anthropic,
        ):
            yield bridge
        await runner.cleanup()

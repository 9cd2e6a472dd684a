"""The life of a request. Each stage takes values and returns one:

admit     headers and bytes   ->  RequestContext    admission.py      once authentication.py has found the agent
filter    RequestContext      ->  RequestContext    ../filters/       or a filter's own answer
route     RequestContext      ->  RoutedRequest     route.py
run       RoutedRequest       ->  Result            run.py            the attempts, and the stream to the caller
finish    all of those        ->  Response          finish.py         headers, trace, session and quality

A call about a file or a stored response is routed to whoever holds that; see `stored/`.
"""

import asyncio
from collections.abc import Mapping

from gateway.apis.base import Api
from gateway.apis.stored import StoredApi
from gateway.context import Connection, Response
from gateway.filters.base import Shortcut
from gateway.filters.chain import FilterChain
from gateway.policy.snapshot import Agent
from gateway.proxy.admission import admit, arrive, authorize
from gateway.proxy.authentication import authenticate
from gateway.proxy.errors import as_value
from gateway.proxy.finish import finish, finish_filters
from gateway.proxy.issued import keep_ids
from gateway.proxy.result import HungUp, Result
from gateway.proxy.route import route
from gateway.proxy.run import run
from gateway.proxy.services import Services
from gateway.proxy.stored import route_stored


async def handle(
    services: Services,
    api: Api,
    headers: Mapping[str, str],
    connection: Connection,
    evaluating: Agent | None = None,
    trying: Agent | None = None,
) -> Response:
    """Serves one call, and raises only if its caller has gone.

    `headers` are looked up by lower-case name. Evals, probes and an admin who is `trying` a role come with their
    agent in place of a key. The admin's call is served as the agent's own would be.
    """
    arrival = arrive(services, api, headers, connection)
    agent = None
    request = None
    routed = None
    result = None
    stopped_by = None
    filters = FilterChain()
    task = asyncio.current_task(services.loop)
    services.in_flight.add(task)
    try:
        agent = evaluating or trying or await authenticate(services, headers, arrival.snapshot)
        request = await admit(services, arrival, agent, evaluation=evaluating is not None)
        authorize(request)

        filtered = await filters.on_request(request, services.filter_resources)
        if isinstance(filtered, Shortcut):
            result = Result.of_shortcut(filtered)
        elif not api.billed and isinstance(api, StoredApi):
            request = filtered
            stored = await route_stored(services, request, api)
            routed = stored.routed
            result = await run(services, routed, filters, stored.answer)
        else:
            request = filtered
            routed = await route(services, request, filters)
            result = await run(services, routed, filters)
            result = await keep_ids(services, routed, result)
    except (Exception, asyncio.CancelledError) as error:
        stopped_by = as_value(services, arrival.id, error)
        result = result or Result(error=stopped_by)  # one that had ended is recorded as it ended

    response = None
    try:
        response = finish(services, arrival, agent, request, routed, result, filters)
    finally:
        try:
            if filters.active:
                await finish_filters(services, arrival, filters, response if result.error is None else None)
        finally:
            services.in_flight.discard(task)
            arrival.seat.leave()
    ending = stopped_by or result.error
    if isinstance(ending, HungUp):
        raise ending.noticed_as
    assert response is not None
    return response

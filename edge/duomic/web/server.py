"""The application: the page's files, its API, and the hub that runs beside them."""

import asyncio
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from duomic.errors import DuomicError
from duomic.outputs.mqtt.broker import BrokerSettings
from duomic.web import api
from duomic.web.access import HEADERS, Access
from duomic.web.hub import Hub

STATIC = Path(__file__).with_name("static")


def serve(access: Access, broker: BrokerSettings, cue: api.Cue = lambda *_: None) -> None:
    """Until SIGINT or SIGTERM."""
    terminate = signal.getsignal(signal.SIGTERM)
    web.run_app(
        application(access, broker, cue),
        sock=access.listener,
        ssl_context=access.tls,
        access_log=None,  # it would hold the token
        print=None,
        shutdown_timeout=1,
    )
    signal.signal(signal.SIGTERM, terminate)  # asyncio leaves the default, which skips all cleanup


def application(access: Access, broker: BrokerSettings, cue: api.Cue) -> web.Application:
    app = web.Application(middlewares=[access.guard, _explain])
    app[api.HUB], app[api.CUE], app[api.SOCKETS], app[api.CLEANING] = Hub(broker), cue, set(), asyncio.Lock()
    app.add_routes([web.get("/", _index), web.static("/static", STATIC), *api.routes])
    app.on_response_prepare.append(_add_headers)
    app.on_shutdown.append(_close_sockets)
    app.cleanup_ctx.append(_running_hub)
    return app


async def _index(_: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


@web.middleware
async def _explain(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except (DuomicError, OSError) as error:
        raise web.HTTPBadRequest(text=str(error)) from error


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


async def _close_sockets(app: web.Application) -> None:
    await asyncio.gather(*(socket.close() for socket in app[api.SOCKETS]))


async def _running_hub(app: web.Application) -> AsyncIterator[None]:
    running = asyncio.create_task(app[api.HUB].run())
    yield
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running

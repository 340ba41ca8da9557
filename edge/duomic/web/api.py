"""What the page asks of the server. A DuomicError becomes status 400, with its message as the text."""

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web

from duomic.errors import DuomicError
from duomic.hardware.boards import boards
from duomic.tools import placement
from duomic.web import comparison
from duomic.web.feed import Feed
from duomic.web.hub import Hub

COMPARISON_S = 10.0
MAX_UPLOAD_BYTES = 500 << 20
SLOW_REQUEST_S = 120.0  # a device may have to load or compile its recogniser

Cue = Callable[[str, str, float], None]  # is told the device, the step of the set-up check, and its seconds
HUB = web.AppKey("hub", Hub)
CUE: web.AppKey[Cue] = web.AppKey("cue")
SOCKETS: web.AppKey[set[web.WebSocketResponse]] = web.AppKey("sockets")
CLEANING = web.AppKey("cleaning", asyncio.Lock)  # one file at a time, which bounds the memory

routes = web.RouteTableDef()
_DEVICE = "/api/devices/{device:[A-Za-z0-9_-]{1,64}}"
T = TypeVar("T")


@routes.get("/api/feed")
async def feed(request: web.Request) -> web.WebSocketResponse:
    await (socket := web.WebSocketResponse(heartbeat=20)).prepare(request)
    request.app[SOCKETS].add(socket)
    try:
        await Feed(request.app[HUB], socket).run()
    finally:
        request.app[SOCKETS].discard(socket)
    return socket


@routes.post(_DEVICE + "/set/{control:mute|strength|gain|tv|room}")
async def control(request: web.Request) -> web.Response:
    await request.app[HUB].control(_device(request), request.match_info["control"], await _body(request, str))
    return _json(None)


@routes.delete(_DEVICE)
async def delete(request: web.Request) -> web.Response:
    await request.app[HUB].delete(_device(request))
    return _json(None)


@routes.post(_DEVICE + "/recording")
async def record(request: web.Request) -> web.Response:
    rows = await request.app[HUB].record(_device(request), COMPARISON_S)
    return web.Response(body=comparison.as_form(rows[:, :2], rows[:, 2], ()))


@routes.post("/api/files")
async def clean(request: web.Request) -> web.Response:
    name = "".join(filter(str.isprintable, Path(request.query.get("name", "")).name))[-60:].lstrip(".")
    with tempfile.TemporaryDirectory(prefix="duomic-") as folder:
        with (path := Path(folder, name or "the file")).open("wb") as file:
            async for data in request.content.iter_any():
                if max(file.tell(), request.content_length or 0) > MAX_UPLOAD_BYTES:
                    raise DuomicError(f"the limit here is {MAX_UPLOAD_BYTES >> 20} MB: use `duomic clean`")
                file.write(data)
        async with request.app[CLEANING]:
            cleaned = await asyncio.to_thread(comparison.of_file, path, tv="tv" in request.query)
    return web.Response(body=await asyncio.to_thread(comparison.as_form, *cleaned))


@routes.get("/api/history")
async def history(request: web.Request) -> web.Response:
    return _json(request.app[HUB].history.newest(request.query.get("device")))


@routes.delete("/api/history")
async def clear_history(request: web.Request) -> web.Response:
    request.app[HUB].history.clear(request.query.get("device"))
    return _json(None)


@routes.get("/api/history/{entry:[0-9]{1,20}}")
async def utterance(request: web.Request) -> web.Response:
    return web.Response(body=_audio(request, int(request.match_info["entry"])), content_type="audio/wav")


@routes.get("/api/setup")
async def setup_steps(_: web.Request) -> web.Response:
    return _json(placement.STEPS_S)


@routes.post(_DEVICE + "/setup/{step:quiet|tv|voice}")
async def measure(request: web.Request) -> web.Response:
    hub, device, step = request.app[HUB], _device(request), request.match_info["step"]
    await asyncio.to_thread(request.app[CUE], device, step, placement.STEPS_S[step])
    rows = await hub.record(device, placement.STEPS_S[step])
    board = boards().get(hub.devices.get(device, {}).get("capture", {}).get("board"), boards()["generic"])
    return _json(placement.measure(rows[:, :2], board.spacing))


class Measurements(msgspec.Struct):
    quiet: placement.Measurement
    voice: placement.Measurement
    tv: placement.Measurement | None = None


@routes.post("/api/setup")
async def advise(request: web.Request) -> web.Response:
    steps = await _body(request, Measurements)
    return _json(placement.advise(steps.quiet, steps.tv, steps.voice))


class Draft(msgspec.Struct):
    text: str = ""
    revision: str = ""  # of the commands that it was made from


@routes.post(_DEVICE + "/{action:commands|check|apply}")
async def commands(request: web.Request) -> web.Response:
    hub, device, draft = request.app[HUB], _device(request), await _body(request, Draft)
    wait = {} if request.match_info["action"] == "commands" else {"wait_s": SLOW_REQUEST_S}
    return _json(
        await hub.request(device, request.match_info["action"], **wait, **msgspec.to_builtins(draft))
    )


class Enrolment(msgspec.Struct):
    phrase: str
    entries: Annotated[list[int], msgspec.Meta(max_length=8)]  # utterances in the history


@routes.post(_DEVICE + "/enrol")
async def enrol(request: web.Request) -> web.Response:
    hub, asked = request.app[HUB], await _body(request, Enrolment)
    takes = [_audio(request, entry) for entry in asked.entries]
    if sum(map(len, takes)) > 1 << 20:  # in base64, a device's limit is not far off
        raise DuomicError("the takes are too long: say the phrase alone, in a quiet room")
    return _json(
        await hub.request(_device(request), "enrol", wait_s=SLOW_REQUEST_S, phrase=asked.phrase, takes=takes)
    )


def _device(request: web.Request) -> str:
    return request.match_info["device"]


def _audio(request: web.Request, entry: int) -> bytes:
    if not (wav := request.app[HUB].history.audio(entry)):
        raise DuomicError("that sound is no longer kept")
    return wav


async def _body(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (ValueError, RecursionError) as error:
        raise DuomicError(f"the request cannot be read ({error}): reload the page") from error


def _json(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")

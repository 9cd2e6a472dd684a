"""Serves the console's files. They hold no data, so they need no key."""

from pathlib import Path

from aiohttp import web

from gateway.web.fast_path import Handler

FILES = Path(__file__).with_name("ui")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types make the browser refuse any string as markup, so callers' text can only ever be text.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_console(router: web.UrlDispatcher) -> None:
    """Adds the console's routes. Each file gets its own, so no part of a request is ever read as a path."""
    for path in FILES.rglob("*"):
        if path.suffix in _TYPES:
            name = path.relative_to(FILES).as_posix().removesuffix("index.html")
            router.add_get(f"/ui/{name}", _file_handler(path))
    router.add_get("/", _to_console)
    router.add_get("/ui", _to_console)


def _file_handler(path: Path) -> Handler:
    async def serve(request: web.Request) -> web.StreamResponse:
        return web.FileResponse(path, headers=_HEADERS | {"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8"})

    return serve


async def _to_console(request: web.Request) -> web.Response:
    """Redirects to the console. The address is relative, so it also works behind a proxy that adds a prefix."""
    return web.Response(status=302, headers={"Location": "ui/"})

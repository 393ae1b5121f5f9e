"""The review page. It reads and writes the desk, and never opens the warehouse."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from dq_pipeline.config.errors import DqError
from dq_pipeline.project.project import Project
from dq_pipeline.review.access import PASS_COOKIE, Access
from dq_pipeline.review.desk import open_desk
from dq_pipeline.review.items import Refused
from dq_pipeline.review.listing import View, listing

Form = dict[str, str]
_HERE = Path(__file__).parent
_TEMPLATES = Environment(
    loader=FileSystemLoader(_HERE / "templates"), autoescape=True, undefined=StrictUndefined
)
_NAME_COOKIE = "dq_review_name"
_FORM_BYTES = 64_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class ReviewPage:
    def __init__(self, project: Project, access: Access, name: str) -> None:
        self._project = project
        self._access = access
        self._name = name

    def app(self) -> Starlette:
        routes = [
            Route("/", self._show),
            _posted("/decide", self._decide),
            _posted("/undo", self._undo),
            _posted("/enter", self._enter),
            Mount("/static", StaticFiles(directory=_HERE / "static")),
        ]
        return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, self._guard)])

    async def _guard(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        path = request.scope["path"]
        response: Response
        if objection := self._access.objection(request):
            response = PlainTextResponse(objection, 403)
        elif self._access.admits(request) or path == "/enter" or path.startswith("/static/"):
            try:
                response = await proceed(request)
            except DqError as error:
                response = PlainTextResponse(str(error), 503)
        else:
            response = _render("enter.html", 401, view=View.of(request.query_params), problem="")
        response.headers.update(_HEADERS)
        return response

    def _show(self, request: Request, problem: str = "") -> Response:
        with open_desk(self._project) as desk:
            shown = listing(desk, View.of(request.query_params))
            saved = desk.standing(request.query_params.get("saved", ""))
        about = {"name": self._who(request), "target": self._project.target_name}
        status = 409 if problem else 200
        return _render("review.html", status, **shown, **about, saved=saved, problem=problem)

    def _decide(self, request: Request, form: Form) -> Response:
        answer = form.get("item", ""), form.get("action", ""), form.get("value", "")
        try:
            with open_desk(self._project, write=True) as desk:
                decision = desk.decide(*answer, self._who(request))
        except Refused as refusal:
            return self._show(request, f"Not saved. {refusal}")
        return _back(request, saved=decision and decision.decision_id)

    def _undo(self, request: Request, form: Form) -> Response:
        try:
            with open_desk(self._project, write=True) as desk:
                desk.undo(form.get("decision", ""), self._who(request))
        except Refused as refusal:
            return self._show(request, str(refusal))
        return _back(request)

    def _enter(self, request: Request, form: Form) -> Response:
        if not self._access.is_token(form.get("token", "")):
            view = View.of(request.query_params)
            return _render("enter.html", 401, view=view, problem="That is not the token.")
        response, name = _back(request), quote(form.get("name", "").strip()[:100])
        secure = request.headers["origin"].startswith("https:")
        for cookie, value in ((PASS_COOKIE, self._access.entry_pass), (_NAME_COOKIE, name)):
            response.set_cookie(cookie, value, httponly=True, secure=secure)
        return response

    def _who(self, request: Request) -> str:
        entered = request.cookies.get(_NAME_COOKIE, "") if self._access.token else ""
        return unquote(entered)[:100] or self._name


def _posted(path: str, handle: Callable[[Request, Form], Response]) -> Route:
    async def endpoint(request: Request) -> Response:
        body = b""
        async for piece in request.stream():
            body += piece
            if len(body) > _FORM_BYTES:
                raise HTTPException(413, f"A form may have at most {_FORM_BYTES:,} bytes.")
        form = dict(parse_qsl(body.decode(errors="replace")))
        return await run_in_threadpool(handle, request, form)

    return Route(path, endpoint, methods=["POST"])


def _back(request: Request, **extra: object) -> Response:
    """To the same list, at the same place in it."""
    query = request.query_params
    return RedirectResponse(View.of(query).url(at=query.get("at"), **extra), 303)


def _render(template: str, status: int, **content: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(content), status)

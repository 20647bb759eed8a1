"""The FastAPI application and its routes."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from importlib.resources import files

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from polyspan.config import ServerOptions
from polyspan.core.schema import Schema
from polyspan.inference.extractor import Extractor
from polyspan.inference.gazetteer import Gazetteer
from polyspan.rendering.html import read_asset
from polyspan.server.admission import AdmissionController, validate_query
from polyspan.server.documentation import (
    EXTRACT_REQUEST_BODY,
    EXTRACT_RESPONSES,
    render_documentation,
)
from polyspan.server.extract_endpoint import ExtractEndpoint
from polyspan.server.uploads import UploadConverter

_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


def create_app(
    models: Mapping[str, Extractor], options: ServerOptions, gazetteer: Gazetteer | None = None
) -> FastAPI:
    """Create the app that serves `models` by name under `options`. The first is the default.

    `gazetteer` applies to each request that does not send its own.
    """
    admission = AdmissionController(options)
    converter = UploadConverter(options.max_body_bytes)
    endpoint = ExtractEndpoint(models, admission, converter, gazetteer)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        """At shutdown, wait for the scheduler's jobs and stop its threads."""
        yield
        endpoint.scheduler.close()

    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="polyspan",
        description="Multilingual named entity recognition (NER) and relation extraction. An "
        "error response gives the cause in its field detail.",
        version=version("polyspan"),
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
        # Its OpenTelemetry support would export URLs and exceptions to any global provider.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    # This only declares the token in the OpenAPI description. `admission` enforces it.
    security = [Depends(HTTPBearer(auto_error=False))] if options.token else []
    app.post(
        "/extract",
        description="Run NER and relation extraction on strings, records or an uploaded file.",
        dependencies=security,
        openapi_extra={"requestBody": EXTRACT_REQUEST_BODY},
        responses=EXTRACT_RESPONSES,
    )(endpoint.extract)

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        """Return status 200 once the models are loaded."""
        return {"status": "ok"}

    @app.get("/models", dependencies=security)
    async def list_models(request: Request) -> dict[str, dict[str, tuple[str, ...]]]:
        """Return each model's entity labels, including the gazetteer's, and relation labels."""
        admission.authorize_request(request)
        validate_query(request, ())
        return {name: _list_labels(model.schema, gazetteer) for name, model in models.items()}

    @app.get("/metrics", name="metrics", dependencies=security, response_class=Response)
    async def get_metrics(request: Request) -> Response:
        """Return the request, throughput and process metrics in Prometheus's text format."""
        admission.authorize_request(request)
        content = generate_latest(endpoint.metrics.registry)
        return Response(content, media_type=CONTENT_TYPE_LATEST)

    static_directory = files(__package__) / "static"
    assets = {file.name: file.read_text(encoding="utf-8") for file in static_directory.iterdir()}
    assets |= {name: read_asset(name) for name in ("view.css", "view.js")}

    @app.get("/static/{name}", include_in_schema=False)
    async def get_asset(name: str) -> Response:
        """Return the web page's static file `name`, or raise 404."""
        if name not in assets:
            raise HTTPException(404)
        media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
        return Response(assets[name], headers=_PAGE_HEADERS, media_type=media_type)

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        """Return the web page, index.html."""
        return await get_asset("index.html")

    render_documentation_once = cache(lambda: render_documentation(app.openapi()))

    @app.get("/docs", include_in_schema=False)
    async def get_documentation() -> Response:
        """Return the HTML documentation of the HTTP API."""
        return Response(render_documentation_once(), headers=_PAGE_HEADERS, media_type="text/html")

    return app


def _list_labels(schema: Schema, gazetteer: Gazetteer | None) -> dict[str, tuple[str, ...]]:
    """Return the entity and relation labels that a model with `schema` and `gazetteer` outputs."""
    entity_labels = schema.entity_labels
    if entity_labels and gazetteer:
        entity_labels += tuple(sorted(gazetteer.labels.difference(entity_labels)))
    return {"entities": entity_labels, "relations": schema.relation_labels}

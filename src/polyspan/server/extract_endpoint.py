"""The handler of `POST /extract`."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Annotated, Any, NamedTuple

from fastapi import HTTPException, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from polyspan.core.document import Document
from polyspan.core.errors import DataError, OptionError
from polyspan.inference.extractor import Extractor
from polyspan.inference.gazetteer import Gazetteer
from polyspan.server.admission import AdmissionController, validate_query
from polyspan.server.metrics import Metrics
from polyspan.server.payloads import OffsetUnit, ParsedBody, parse_body, serialize_document
from polyspan.server.scheduler import Scheduler, StepCallback
from polyspan.server.uploads import UploadConverter

_CLIENT_CLOSED_REQUEST = 499
_LIST_PARAMETERS = ("labels", "relation_labels")
_LIST_SYNTAX = "comma-separated or repeated. An empty value selects none. Default: all."


class ExtractParameters(BaseModel):
    """The query parameters of `POST /extract`."""

    model: str | None = Field(None, description="The model's name. Default: the first model.")
    given_entities: bool = Field(
        False, description="Keep the records' entities, and predict only relations."
    )
    offsets: OffsetUnit = Field(
        "code-points",
        description="The unit of the offsets in a JSON body and in the response. JavaScript, "
        "Java and C# count utf-16. Default: code-points.",
    )
    html: bool = Field(False, description="Add each record's rendering as the field html.")
    labels: list[str] | None = Field(
        None, description=f"The entity labels to return, {_LIST_SYNTAX}"
    )
    relation_labels: list[str] | None = Field(
        None, description=f"The relation labels to return, {_LIST_SYNTAX}"
    )
    threshold: float | None = Field(
        None, description="The minimum score of a returned entity or relation, from 0 to 1."
    )
    language: str | None = Field(None, description="The language code for records that have none.")
    filename: str | None = Field(
        None, description="Read the body as a file with this name, whose suffix selects the format."
    )
    text_field: str | None = Field(
        None, description="With filename: the field or column with the text. Default: text."
    )
    encoding: str | None = Field(
        None, description="With filename: the codec of a text file. Default: UTF-8."
    )


class _BatchSettings(NamedTuple):
    """What requests must have in common to be batched."""

    extractor: Extractor
    given_entities: bool
    labels: frozenset[str] | None
    relation_labels: frozenset[str] | None
    threshold: float | None
    gazetteer: Gazetteer | None  # the server's, which a body may replace


class _Query(NamedTuple):
    """A request as the scheduler runs it. `body` is JSON, also for an uploaded file."""

    body: bytes
    settings: _BatchSettings
    parameters: ExtractParameters
    skipped_messages: list[str]


class _Result(NamedTuple):
    content: bytes
    document_count: int
    char_count: int


class ExtractEndpoint:
    """Runs `models` on the requests that `admission` accepts.

    `converter` reads uploaded files. `gazetteer` is the default wherever entities are predicted.
    """

    def __init__(
        self,
        models: Mapping[str, Extractor],
        admission: AdmissionController,
        converter: UploadConverter,
        gazetteer: Gazetteer | None,
    ) -> None:
        self._models, self._admission = models, admission
        self._converter, self._gazetteer = converter, gazetteer
        core_count = max(extractor.engine.batching.worker_count for extractor in models.values())
        self.scheduler = Scheduler(_run_queries, core_count)
        self.metrics = Metrics(lambda: admission.request_count)

    async def extract(
        self, request: Request, parameters: Annotated[ExtractParameters, Query()]
    ) -> Response:
        """Return the predictions for the body of `request`, under its query `parameters`."""
        start_time, status = time.perf_counter(), 200
        try:
            self._admission.authorize_request(request)
            validate_query(request, list(ExtractParameters.model_fields), _LIST_PARAMETERS)
            name = self._resolve_model_name(parameters.model)
            settings = self._build_settings(self._models[name], parameters)
            body, skipped_messages = await self._read_json_body(request, parameters)
            with self._admission.reserve_queue_slot(len(body)):
                query = _Query(body, settings, parameters, skipped_messages)
                future = self.scheduler.submit(query, len(body), settings)
                result = await _wait_while_connected(asyncio.wrap_future(future), request)
        except Exception as error:
            http_error = _to_http_error(error)
            status = http_error.status_code
            raise http_error from None
        finally:
            self.metrics.requests.labels(status).inc()
        self.metrics.documents.labels(name).inc(result.document_count)
        self.metrics.chars.labels(name).inc(result.char_count)
        self.metrics.seconds.observe(time.perf_counter() - start_time)
        return Response(result.content, media_type="application/json")

    def _resolve_model_name(self, model: str | None) -> str:
        """Return `model`, or the first model's name if it is None. Raise 404 if it is unknown."""
        if model is not None and model not in self._models:
            names = ", ".join(self._models)
            raise HTTPException(404, f"Unknown model={model!r:.60}. Expected one of: {names}.")
        return next(iter(self._models)) if model is None else model

    def _build_settings(
        self, extractor: Extractor, parameters: ExtractParameters
    ) -> _BatchSettings:
        """Return the extraction options in `parameters` for `extractor`, as a key for batching.

        They include the server's gazetteer only if entities are predicted.
        """
        uses_gazetteer = (
            self._gazetteer and not parameters.given_entities and extractor.schema.entity_labels
        )
        return _BatchSettings(
            extractor,
            parameters.given_entities,
            _parse_labels(parameters.labels),
            _parse_labels(parameters.relation_labels),
            parameters.threshold,
            self._gazetteer if uses_gazetteer else None,
        )

    async def _read_json_body(
        self, request: Request, parameters: ExtractParameters
    ) -> tuple[bytes, list[str]]:
        """Return the body of `request` as JSON, and a message for each skipped part of a file.

        If `parameters` has a filename, the body is a file, which is converted to JSON records.
        """
        if parameters.filename is None:
            if parameters.text_field or parameters.encoding:
                raise OptionError("text_field and encoding apply to files only. Set filename.")
            return await self._admission.read_body(request), []
        data = await self._admission.read_body(request, is_file=True)
        with self._admission.reserve_queue_slot(len(data), is_file=True):
            conversion = self._converter.convert_file(
                data, parameters.filename, parameters.text_field, parameters.encoding
            )
            return await _wait_while_connected(conversion, request)


def _parse_labels(values: list[str] | None) -> frozenset[str] | None:
    """Return the labels in `values`, the comma-separated values of a repeated query parameter."""
    if values is None:
        return None
    return frozenset(filter(None, map(str.strip, ",".join(values).split(","))))


def _run_queries(queries: Sequence[_Query], on_step: StepCallback) -> list[_Result]:
    """Parse, extract and serialize `queries`, which have equal `settings`."""
    parsed_queries = [(query, _parse_query(query, on_step)) for query in queries]
    results = []
    for _, group_iterator in groupby(parsed_queries, lambda pair: pair[1].gazetteer):
        group = list(group_iterator)
        predictions = _predict_documents([body for _, body in group], queries[0].settings, on_step)
        results += [_build_result(query, body, predictions, on_step) for query, body in group]
    return results


def _parse_query(query: _Query, on_step: StepCallback) -> ParsedBody:
    """Parse the JSON body of `query` into documents, with its offset unit and default language."""
    parameters = query.parameters
    offsets = parameters.offsets if parameters.filename is None else "code-points"
    return parse_body(query.body, offsets, parameters.language or None, on_step)


def _predict_documents(
    bodies: Sequence[ParsedBody], settings: _BatchSettings, on_step: StepCallback
) -> Iterator[Document]:
    """Validate all documents in `bodies`, and return a lazy iterator over their predictions.

    `bodies` have equal gazetteers. If they have one, it replaces that of `settings`.
    """

    def iterate_documents() -> Iterator[Document]:
        """Yield the documents of all `bodies`, and call `on_step` before each."""
        for body in bodies:
            for document in body.documents:
                on_step()
                yield document

    for document in iterate_documents():  # an invalid last record fails before any extraction
        settings.extractor.check(document, given_entities=settings.given_entities)
    return settings.extractor.pipe(
        iterate_documents(),
        given_entities=settings.given_entities,
        labels=settings.labels,
        relation_labels=settings.relation_labels,
        threshold=settings.threshold,
        gazetteer=settings.gazetteer if bodies[0].gazetteer is None else bodies[0].gazetteer,
        on_step=on_step,
    )


def _build_result(
    query: _Query, body: ParsedBody, predictions: Iterator[Document], on_step: StepCallback
) -> _Result:
    """Serialize the response to `query`, taking one of `predictions` per document in `body`."""
    records: list[bytes] = []
    for prediction in islice(predictions, len(body.documents)):
        on_step()
        has_skipped = query.skipped_messages and not records
        record = serialize_document(
            prediction,
            query.parameters.offsets,
            with_html=query.parameters.html,
            added_fields={"skipped_input": query.skipped_messages} if has_skipped else {},
        )
        records.append(record)
    content = b"[%b]" % b", ".join(records) if body.is_list else records[0]
    return _Result(content, len(records), sum(len(document.text) for document in body.documents))


async def _wait_while_connected[T](awaitable: Awaitable[T], request: Request) -> T:
    """Return the result of `awaitable`, or cancel it when the client of `request` disconnects."""
    result = asyncio.ensure_future(awaitable)
    # After the body, the only message that `receive` can return is a disconnection.
    disconnection = asyncio.ensure_future(request.receive())
    try:
        futures: list[asyncio.Future[Any]] = [result, disconnection]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        disconnection.cancel()
        result.cancel()


def _to_http_error(error: Exception) -> HTTPException:
    """Return the HTTP error for `error`. An unexpected error is logged, and gets status 500."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, DataError | OptionError):
        return HTTPException(422, str(error).encode(errors="replace").decode())
    if isinstance(error, ClientDisconnect):
        return HTTPException(_CLIENT_CLOSED_REQUEST, "The client disconnected.")
    # An error's message may quote the text, so only its type and stack trace are logged.
    stack = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("polyspan.server").error("%s in /extract:\n%s", type(error).__name__, stack)
    return HTTPException(500, f"Internal error ({type(error).__name__}). See the server's log.")

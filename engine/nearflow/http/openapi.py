"""The OpenAPI description. The schemas of the answers come from the structs that are encoded."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import msgspec

from nearflow import limits
from nearflow.http import events
from nearflow.http.responses import Problem
from nearflow.options import OPS, Options
from nearflow.outputs import Output
from nearflow.store.status import Status

Schema = dict[str, Any]

_NAME = {"type": ["string", "integer"]}
_DURATION = {"type": ["string", "number"], "examples": ["90s"]}
_NUMBER = {"type": "number"}
_TEXT = {"type": "string"}
_IDS = {"type": "array", "items": _NAME}
_VECTOR = {
    "oneOf": [
        {"type": "array", "items": {"type": ["number", "string", "boolean"]}},
        {"type": "object", "additionalProperties": {"type": ["number", "boolean"]}},
        _TEXT,
    ]
}
_REFUSALS = {
    "400": "The body is not JSON, or an event names no op. Nothing was enqueued.",
    "408": "The body did not arrive in time.",
    "409": "This run reads only its input file.",
    "413": f"Over {events.BODY_BYTES >> 20} MiB or {events.REQUEST_EVENTS:,} events.",
    "415": "The content type is not application/json.",
    "503": "Overloaded. Nothing was enqueued; try again after Retry-After seconds.",
    "504": "No reply came from the engine. The events may yet take effect.",
}


def document(options: Options, *, has_token: bool) -> Schema:
    (output, status, problem), schemas = msgspec.json.schema_components(
        [Output, Status, Problem], ref_template="#/components/schemas/{name}"
    )
    event = {"$ref": "#/components/schemas/Event"}
    body = {"oneOf": [event, {"type": "array", "items": event, "maxItems": events.REQUEST_EVENTS}]}

    def operation(name: str, summary: str, answer: Schema, refusals: Mapping[str, str], **more: Any) -> Schema:
        guarded = {"401": "The bearer token is missing or wrong.", "403": "The Host or Origin is another site's."}
        responses = {code: _answer(text, problem) for code, text in (guarded | dict(refusals)).items()}
        return {"operationId": name, "summary": summary, "responses": {"200": answer} | responses, **more}

    outputs = _answer("The outputs of the events, rejections included.", {"type": "array", "items": output})
    outputs["headers"] = {
        "Nearflow-Waiting": {"description": "How many events wait for the watermark.", "schema": {"type": "integer"}}
    }
    request = {"required": True, "content": {"application/json": {"schema": body}}}
    away = {"503": "Redis cannot be reached."}
    healthy, metrics = _answer("Alive.", {"type": "object"}), _answer("Prometheus's text.", _TEXT, "text/plain")
    return {
        "openapi": "3.1.0",
        "info": {"title": "Nearflow", "version": version("nearflow")},
        "security": [{"token": []}] if has_token else [],
        "paths": {
            "/events": {"post": operation("send", "Commit events", outputs, _REFUSALS, requestBody=request)},
            "/status": {"get": operation("status", "Where the collection stands", _answer("Now.", status), away)},
            "/healthz": {"get": operation("health", "Whether the engine can serve", healthy, away, security=[])},
            "/metrics": {"get": operation("metrics", "Counters and gauges", metrics, {})},
        },
        "components": {
            "schemas": schemas | {"Event": _event(options)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _answer(description: str, schema: Schema, media_type: str = "application/json") -> Schema:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _event(options: Options) -> Schema:
    fields: dict[str, tuple[Schema, str]] = {
        "op": ({"type": "string", "enum": list(OPS)}, "What the event does."),
        options.id_field: (_NAME, "The item, watch or query."),
        options.vector_field: (_VECTOR, "Dense: a list of numbers. Sparse: an object or a list of names. Bits: hex."),
        options.time_field: ({"type": ["string", "number"]}, "ISO 8601, or a Unix number."),
        options.key_field: (_NAME, "Each key has a reference set of its own."),
        "attrs": ({"type": "object"}, "A write's attributes. Its other unused fields are attributes too."),
        "ttl": (_DURATION, "How long the item or watch lasts."),
        "k": ({"type": "integer", "minimum": 1, "maximum": limits.K}, "How many neighbours."),
        "radius": (_NUMBER, "Only items at most this far."),
        "exclude": (_IDS | {"maxItems": limits.LISTED_IDS}, "Ids to leave out."),
        "where": ({"type": "object"}, "A filter on attributes."),
        "like": (_IDS, "Search from the mean of these items, in place of a vector."),
        "unlike": (_IDS, "Move the search away from these items."),
        "group_by": (_TEXT, "Keep only the nearest item for each value of this attribute."),
        "diversity": (_NUMBER | {"minimum": 0, "maximum": 1}, "The weight of variety against nearness."),
        "include": ({"type": "array", "items": _TEXT}, "Attributes to return with each neighbour."),
        "vote": (_TEXT, "Return this attribute's commonest value among the neighbours."),
        "average": (_TEXT, "Return this attribute's mean over the neighbours."),
        "cooldown": (_DURATION, "How long a radius watch stays silent after an alert."),
    }
    return {
        "type": "object",
        "description": "A fault other than a missing op gives a rejected output, under status 200.",
        "required": ["op"],
        "properties": {name: schema | {"description": text} for name, (schema, text) in fields.items()},
        "examples": [{"op": "query", "like": ["a"], "k": 10}],
    }

"""A model whose weights show in its answers, and plain HTTP calls."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

from tests.support.networks import parse

PATIENCE = 60


def scaling_model(factor):
    return parse("(float[N, 3] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=factor * np.eye(3, dtype=np.float32))


def fetch(address, path, body=None, headers=()):
    """The status, and the body as JSON if it is that."""
    with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, dict(headers))
        response = connection.getresponse()
        content = response.read()
        return response.status, json.loads(content) if "json" in response.getheader("Content-Type") else content


def request_of(**changes):
    return {"inputs": [{"name": "x", "shape": [1, 3], "datatype": "FP32", "data": [1, 2, 3], **changes}]}


def ask_factor(address, model="net"):
    status, answer = fetch(address, f"/v2/models/{model}/infer", request_of())
    assert status == 200, answer
    factor, *rest = answer["outputs"][0]["data"]
    assert rest == [2 * factor, 3 * factor]
    return factor


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)

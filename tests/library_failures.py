"""Failures from the libraries that workers call, raised against this process's own server."""

import asyncio
import contextlib
import http.server
import socket
import threading

LIBRARY_FAILURES = {}
LIBRARIES = [
    "requests",
    "httpx",
    "aiohttp",
    "openai",
    "botocore.exceptions",
    "grpc",
    "sqlalchemy",
    "pydantic",
    "lxml.etree",
    "jsonschema",
    "tenacity",
    "numpy",
    "pandas",
]


def failure(*expressions):
    def register(func):
        LIBRARY_FAILURES[func.__name__] = func, expressions
        return func

    return register


class Busy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(429)
        self.send_header("Retry-After", "7")
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def busy_server():
    with http.server.HTTPServer(("127.0.0.1", 0), Busy) as server:
        thread = threading.Thread(target=server.handle_request, daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}/"


@contextlib.contextmanager
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@failure("e.request.method", "e.args[0].reason.args")
def requests_refused():
    import requests

    with closed_port() as address, requests.Session() as session:
        session.trust_env = False
        session.delete(f"http://{address}/")


@failure("e.response.status_code", "e.response.headers['retry-after']")
def httpx_status():
    import httpx

    with busy_server() as url, httpx.Client(trust_env=False) as client:
        client.get(url).raise_for_status()


@failure("e.status", "e.headers['Retry-After']", "e.request_info.method")
def aiohttp_status():
    import aiohttp

    async def get(url):
        async with aiohttp.request("GET", url) as response:
            response.raise_for_status()

    with busy_server() as url:
        asyncio.run(get(url))


@failure("e.status_code", "e.response.headers['retry-after']")
def openai_status():
    import openai

    with busy_server() as url, openai.DefaultHttpxClient(trust_env=False) as http:
        client = openai.OpenAI(api_key="x", base_url=url, http_client=http, max_retries=0)
        client.models.retrieve("any")


@failure("e.response['Error']", "e.operation_name")
def botocore_generated():
    import botocore.errorfactory
    import botocore.session

    model = botocore.session.Session().get_service_model("sqs")
    classes = botocore.errorfactory.ClientExceptionsFactory().create_client_exceptions(model)
    raise classes.QueueDoesNotExist({"Error": {"Code": "Gone", "Message": "no"}}, "SendMessage")


@failure("e.code()", "e.details()")
def grpc_refused():
    import grpc

    with closed_port() as address:
        channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        with channel:
            channel.unary_unary("/shop.Cart/Add")(b"", timeout=10)


@failure("e.statement", "e.orig is e.__cause__")
def sqlalchemy_syntax():
    import sqlalchemy

    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("selekt 1")


@failure("e.errors()", "e.title")
def pydantic_invalid():
    import pydantic

    pydantic.TypeAdapter(list[float]).validate_python([1, "two"])


@failure("e.position", "e.code")
def lxml_malformed():
    import lxml.etree

    lxml.etree.XML("<open>")


@failure("e.json_path", "e.instance")
def jsonschema_invalid():
    import jsonschema

    jsonschema.validate([1, "x"], {"items": {"type": "number"}})


@failure("e.last_attempt.exception() is e.__cause__")
def tenacity_exhausted():
    import tenacity

    tenacity.retry(stop=tenacity.stop_after_attempt(3))(lambda: {}["k"])()


@failure("e.ufunc", "e.dtypes")
def numpy_no_loop():
    import numpy

    numpy.array(["a"]) - 1


@failure("e.args")
def pandas_missing_label():
    import pandas

    pandas.Series([1], index=["a"]).loc["z"]

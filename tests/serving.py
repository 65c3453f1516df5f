"""A server on loopback for the length of a test."""

import contextlib
import faulthandler
import socket
import sys
import threading
import time

import httpx
import uvicorn


@contextlib.contextmanager
def running(app, **config):
    """A client of the app, whose `base_url` is its address. `config` is uvicorn's."""
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2, **config))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, trust_env=False
        ) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join(60)
        if thread.is_alive():
            faulthandler.dump_traceback(sys.__stderr__)
            raise TimeoutError("the server didn't stop; the stacks of all threads are in the captured stderr")


def ok(response):
    assert response.is_success, response.text
    return response.json()


def upload(client, path):
    return ok(client.post("api/pictures", content=path.read_bytes()))["id"]


def until(condition):
    for _ in range(3000):
        if result := condition():
            return result
        time.sleep(0.02)
    raise TimeoutError


def ended(client, job):
    return until(lambda: (now := ok(client.get(f"api/jobs/{job['id']}")))["state"] not in ("queued", "running") and now)

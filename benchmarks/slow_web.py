"""A web server on loopback that answers each request after a delay, as an object store does.

As a script: python benchmarks/slow_web.py FOLDER SECONDS
"""

import asyncio
import socket
import subprocess
import sys
from contextlib import contextmanager

from aiohttp import web


@contextmanager
def serve(folder, delay):
    """Yield the folder's URL. The server has a process of its own."""
    command = [sys.executable, __file__, str(folder), str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def main(folder, delay):
    @web.middleware
    async def late(request, handler):
        await asyncio.sleep(float(delay))
        return await handler(request)

    app = web.Application(middlewares=[late])
    app.router.add_static("/", folder)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None)


if __name__ == "__main__":
    main(*sys.argv[1:])

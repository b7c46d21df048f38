"""Serves a folder on loopback as any web server would, and installs from it with the real pip and uv."""

import contextlib
import functools
import html
import http.server
import os
import re
import shlex
import sys
import threading

from support import run


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.paths.append(self.path)


@contextlib.contextmanager
def served(folder):
    """Gives the server. Its `url` ends in a slash, and its `paths` are those that were asked for."""
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url, server.paths = f"http://127.0.0.1:{server.server_port}/", []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def commands_on(page):
    """Gives the commands of a front page, as a reader would copy them."""
    return [html.unescape(re.sub("<.*?>", "", it)) for it in re.findall(r"(?s)<pre>(.*?)</pre>", page)]


def install(installer, command, target, *, public, code=0):
    """Runs a `pip install` line. `public` is the usual index. Gives what is then in `target`."""
    pip, *arguments = shlex.split(command)
    program = {"pip": [pip, "--disable-pip-version-check"], "uv": ["uv", pip]}[installer]
    env = {name: None for name in os.environ if name.startswith(("PIP_", "UV_"))}
    env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": public, "PIP_NO_CACHE_DIR": "1"}
    env |= {"UV_NO_CONFIG": "1", "UV_INDEX_URL": public, "UV_NO_CACHE": "1", "UV_PYTHON": sys.executable}
    run([sys.executable, "-m", *program, *arguments, "--target", target], env=env, code=code)
    return sorted(it.name.removesuffix(".dist-info") for it in target.glob("*.dist-info"))

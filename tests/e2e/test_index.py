"""Listing releases from an index of the tests' own: plain http, with a redirect and a login."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tconform.builds.index import Index
from tconform.support.paths import ROOT

PAGE = b"""<!doctype html>
<a href="/files/transformers-4.98.0-py3-none-any.whl" data-yanked="broken">x</a>
<a href="/files/transformers-4.99.0-py3-none-any.whl">x</a>
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:secret').decode()}":
            self.send_response(401)
        elif self.path.startswith("/moved/"):
            self.send_response(302)
            self.send_header("Location", self.path.replace("moved", "simple"))
        else:
            self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(PAGE)


@pytest.fixture
def url(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL", "UV_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TCONFORM_CACHE", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/moved"
        server.shutdown()


@pytest.mark.parametrize("source", ["pip.conf", "uv.toml", "a named index"])
def test_the_users_own_index_is_listed(url, source, monkeypatch, tmp_path):
    if source == "pip.conf":
        (tmp_path / source).write_text(f"[global]\nindex-url = {url}\n")
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password secret\n")
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / source))
    else:
        monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "secret")
    if source == "uv.toml":
        (tmp_path / source).write_text(f'[[index]]\nname = "my-own"\nurl = "{url}"\ndefault = true')
    elif source == "a named index":
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"my-own={url}")
    known = {str(version): is_yanked for version, is_yanked in Index().known.items()}
    assert known == {"4.98.0": True, "4.99.0": False}


def test_the_example_workflow_works_for_forks_and_keeps_its_summary():
    text = (ROOT / "examples/github-workflow.yml").read_text()
    assert not any(word in text for word in ("vars.", "secrets.", "tconform matrix"))
    assert all(word in text for word in ("UV_TORCH_BACKEND: cpu", "enable-cache: true"))
    assert "- if: always()\n        run: cat report/summary.md" in text

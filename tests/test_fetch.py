import http.server
import io
import os
import threading
import zipfile

import pytest


def build_archive(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as content:
        for name in names:
            content.writestr(name, os.urandom(700_000))
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    """Serves `server.content` on the loopback address, truncated at that offset while `server.cutoff` is set."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start, size = int(self.headers.get("Range", "bytes=0-")[6:-1]), len(http_server.content)
            http_server.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", size - start)
            self.send_header("Content-Range", f"bytes {start}-{size - 1}/{size}")
            self.end_headers()
            try:
                self.wfile.write(http_server.content[start : http_server.cutoff])
            except ConnectionError:
                return

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.starts, http_server.cutoff = [], None
        http_server.command = (
            "fetch",
            "viper",
            "--root",
            "data",
            "--url",
            f"http://127.0.0.1:{http_server.server_port}/viper.zip",
        )
        threading.Thread(target=http_server.serve_forever, daemon=True).start()
        yield http_server
        http_server.shutdown()


def test_interrupted_download_resumes_and_is_not_repeated(cli, server, tmp_path):
    server.content, server.cutoff = build_archive("VIPeR/cam_a/0_0.bmp", "VIPeR/cam_b/0_0.bmp"), 1_200_000
    assert "Run this again" in cli(*server.command, status=2)
    assert not (tmp_path / "data/viper").exists()
    server.cutoff = None
    assert "research only" in cli(*server.command)
    assert server.starts[-1] > 0 and (tmp_path / "data/viper/VIPeR/cam_b/0_0.bmp").stat().st_size == 700_000
    server.starts.clear()
    cli(*server.command)
    assert not server.starts and [path.name for path in (tmp_path / "data").iterdir()] == ["viper"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_archive("cam_a/a", "cam_b/b", "../../../out"), "outside"),
        (build_archive("other"), "does not contain"),
        (b"<html>", "not a zip"),
    ],
    ids=["escape", "other", "page"],
)
def test_invalid_archive_leaves_no_files(cli, server, tmp_path, content, message):
    server.content = content
    assert message in cli(*server.command, status=2)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "lock"]


@pytest.mark.parametrize(("name", "message"), [("msmt17", "apply at"), ("dukemtmcreid", "withdrew")])
def test_restricted_benchmarks_are_never_downloaded(cli, server, name, message):
    assert message in cli("fetch", name, *server.command[2:], status=2)
    assert not server.starts

import contextlib
import http.client
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

PATIENCE = 60
# A background job ignores SIGINT, and its children inherit that. Start as a terminal would.
MAIN = """
import signal
from opdsl.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


class Served:
    """`opdsl serve` on a library."""

    def __init__(self, sample, spec, port=0):
        self.sample = sample
        command = [sys.executable, "-c", MAIN, "serve", spec]
        self.process = subprocess.Popen(
            [*command, "--out", sample.out, "--package", "mylib", "--port", str(port)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._lines, self.printed = queue.Queue(), ""
        self.reader = threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)])
        self.reader.start()

    def wait_for(self, pattern):
        while True:
            self.printed += (line := self._lines.get(timeout=PATIENCE))
            if found := re.search(pattern, line):
                return found

    def get(self, path, **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read()


@pytest.fixture
def serve():
    started = []

    def start(sample, spec=None, *, port=0):
        started.append(served := Served(sample, spec or sample.specs, port))
        if not port:
            served.port = int(served.wait_for(r"http://127\.0\.0\.1:(\d+)/")[1])
        return served

    yield start
    for served in started:
        served.process.kill()
        served.process.wait()


def test_the_page_reloads_after_an_edit_and_survives_a_broken_spec(library, serve, tab):
    sample = library()
    served = serve(sample)
    tab.goto(f"http://127.0.0.1:{served.port}/ops/row_gate.html")
    summary, problems = tab.locator(".opdsl-summary"), tab.locator("#opdsl-problems")

    sample.edit("gates.py", "strongest", "<loudest>")
    expect(summary).to_contain_text("<loudest>", timeout=PATIENCE * 1000)

    sample.edit("gates.py", "returns=", "retruns=")
    expect(problems).to_contain_text(re.compile(r"gates.py:\d+:5: error"), timeout=PATIENCE * 1000)
    served.wait_for("retruns")
    tab.reload()
    expect(summary).to_contain_text("<loudest>")

    sample.edit("gates.py", "retruns=", "returns=")
    expect(problems).to_have_count(0, timeout=PATIENCE * 1000)

    sample.edit("gates.py", "One for each row.", "One ``for each row.")
    expect(problems).to_contain_text("warning[W701]", timeout=PATIENCE * 1000)
    expect(tab.locator("#outputs")).to_contain_text("One ``for")
    tab.click("text=Hide")
    expect(problems).to_have_count(0)

    tab.goto(f"http://127.0.0.1:{served.port}/ops/gone.html")
    tab.click("text=The index")
    expect(tab.locator("article h1")).to_contain_text("mylib reference")


def test_only_the_sites_files_are_served(library, serve):
    sample = library("decl_opr('A', inputs=['x'])")
    served = serve(sample)
    (sample.html / "link.json").symlink_to(sample.out / "registry.json")
    assert served.get("/")[0] == served.get("/ops/a.html?x=1")[0] == 200
    outside = ["/../registry.json", "/%2e%2e/registry.json", f"/{sample.out}/registry.json"]
    for path in [*outside, "/link.json", "/.opdsl-files", "/ops/", "/ops", "/%00"]:
        assert served.get(path)[0] == 404, path
    assert served.get("/", Host="elsewhere.invalid")[0] == 403

    second = serve(sample, port=served.port)
    second.wait_for("cannot listen on 127.0.0.1")
    assert second.process.wait(PATIENCE) == 2
    served.process.send_signal(signal.SIGINT)
    assert served.process.wait(PATIENCE) == 0


def test_a_spec_broken_from_the_start_is_served_once_its_helper_is_mended(library, serve):
    spec = "from _words import TEXT\ndecl_opr('A', inputs=['x'], desc=TEXT)"
    sample = library({"spec.py": spec, "_words.py": "TEXT = ("})
    served = serve(sample, sample.specs / "spec.py")
    assert served.get("/")[0] == 404
    assert b"error[" in served.get("/.opdsl/state")[1]
    (sample.specs / "saved.tmp").write_text("TEXT = 'Mended.'")
    (sample.specs / "saved.tmp").replace(sample.specs / "_words.py")
    served.wait_for("Built the site")
    assert b"Mended." in served.get("/ops/a.html")[1]


def test_a_folder_of_specs_is_still_watched_after_it_is_replaced(library, serve):
    sample = library("decl_opr('A', inputs=['x'])")
    served = serve(sample)
    shutil.rmtree(sample.specs)
    served.wait_for("E101")
    sample.specs.mkdir()
    for name in "bc":
        (sample.specs / "spec.py").write_text(f"decl_opr({name!r}, inputs=['x'])")
        while served.get(f"/ops/{name}.html")[0] != 200:
            served.wait_for("Built the site")
    assert "watchfiles" not in served.printed


def test_a_header_outside_the_specs_folder_is_watched(library, serve):
    rules = "shape='() -> ()', dtypes='float32'"
    spec = f"decl_opr('A', inputs=['x'], kernel=Native('f', 'k.c'), {rules})"
    sample = library({"spec.py": spec, "k.c": '#include "../k.inc"'})
    header = sample.specs.parent / "k.inc"
    header.write_text("#error first")
    served = serve(sample)
    for word in ("second", "third"):
        header.with_suffix(".tmp").write_text(f"#error {word}")
        header.with_suffix(".tmp").replace(header)
        served.wait_for(word)
    (sample.specs / "k.c").write_text("const char *f(float x, float *y) { return 0; }")
    served.wait_for("Built the site")


LOOPING = """import os
print("running in", os.getpid())
while True: pass
"""


def test_a_save_cancels_a_build_that_loops_and_so_does_the_servers_end(library, serve):
    sample = library(LOOPING)
    served = serve(sample)
    assert re.search(r"still running, at \S*spec.py:3", served.printed)
    assert b"spec.py:3" in served.get("/.opdsl/state")[1]
    first = int(re.search(r"running in (\d+)", served.printed)[1])

    (sample.specs / "spec.py").write_text("import os; os._exit(7)")
    served.wait_for("ended early, with status 7")
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)
    (sample.specs / "spec.py").write_text("decl_opr('A', inputs=['x'])")
    served.wait_for("Built the site")
    assert served.get("/ops/a.html")[0] == 200

    (sample.specs / "spec.py").write_text(LOOPING)
    served.wait_for("running in")
    served.process.kill()
    served.reader.join(PATIENCE)  # its output stays open while any of its builds lives
    assert not served.reader.is_alive()


def test_a_data_file_is_watched_from_before_it_exists(library, serve):
    sample = library("decl_opr('A', inputs=['x'], desc=data_file('text.dat').read_text())")
    served = serve(sample)
    for text in (b"Apples.", b"Pears."):
        (sample.specs / "text.dat").write_bytes(text)
        while text not in served.get("/ops/a.html")[1]:
            served.wait_for("Built the site")


def test_c_files_outside_the_specs_folder_are_watched_from_before_they_exist(library, serve):
    rules = "shape='() -> ()', dtypes='float32'"
    sample = library(f"decl_opr('A', inputs=['x'], kernel=Native('f', '../c/k.c'), {rules})")
    served = serve(sample)
    assert "cannot read the source" in served.printed
    (folder := sample.specs.with_name("c")).mkdir()
    (folder / "k.c").write_text('#include "../absent.h"')
    served.wait_for(r"absent\.h")
    (folder.parent / "absent.h").write_text("const char *f(float x, float *y) { return 0; }")
    served.wait_for("Built the site")
    assert served.get("/ops/a.html")[0] == 200

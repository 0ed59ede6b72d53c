"""Drives a headless Firefox over WebDriver."""

import base64
import contextlib
import http.client
import json
import os
import re
import subprocess
import time
from pathlib import Path

_ENVIRONMENT = Path(__file__).absolute().parents[2] / "tools/environment"
_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"  # The protocol's key for a reference.


class Browser:
    def __init__(self, port, firefox, dark):
        self._port, self._prefix = port, ""
        preferences = {
            "network.dns.disabled": True,
            "layout.css.prefers-color-scheme.content-override": 0 if dark else 1,
        }
        options = {"binary": str(firefox), "args": ["-headless"], "prefs": preferences}
        wanted = {"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}}
        self._prefix = "/session/" + self._call("POST", "/session", wanted)["sessionId"]

    def open(self, path, width=1200):
        self._call("POST", "/window/rect", {"width": width, "height": 900})
        self._call("POST", "/url", {"url": Path(path).absolute().as_uri()})

    def run(self, script, *arguments):
        return self._call("POST", "/execute/sync", {"script": script, "args": arguments})

    def texts(self, selector):
        """Of the elements that match and are shown."""
        return self.run(
            "return [...document.querySelectorAll(arguments[0])]"
            ".filter(node => node.checkVisibility()).map(node => node.textContent)",
            selector,
        )

    def press(self, section, label):
        path = f"//*[@id='{section}']//button[starts-with(., '{label}')]"
        self._call("POST", f"/element/{self._find(path, 'xpath')}/click", {})

    def type(self, selector, text):
        self._call("POST", f"/element/{self._find(selector)}/value", {"text": text})

    def point(self, selector, x=0, y=0, drag=0):
        """Moves the mouse to that far from the element's centre, and perhaps drags it right."""
        found = {_ELEMENT: self._find(selector)}
        self.run("arguments[0].scrollIntoView({block: 'center'})", found)
        actions = [{"type": "pointerMove", "origin": found, "x": x, "y": y}]
        if drag:
            actions += [
                {"type": "pointerDown", "button": 0},
                {"type": "pointerMove", "origin": "pointer", "x": drag, "y": 0},
                {"type": "pointerUp", "button": 0},
            ]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        self._call("POST", "/actions", {"actions": [mouse]})

    def screenshot(self):
        """The whole page, as PNG."""
        return base64.b64decode(self._call("GET", "/moz/screenshot/full"))

    def quit(self):
        self._call("DELETE", "")

    def _find(self, selector, using="css selector"):
        return self._call("POST", "/element", {"using": using, "value": selector})[_ELEMENT]

    def _call(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=200)
        with contextlib.closing(connection):
            content = None if body is None else json.dumps(body)
            connection.request(method, self._prefix + path, content)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value


@contextlib.contextmanager
def firefox(home, dark=False):
    """`home` is a folder for all that the browser writes."""
    prefix = Path(subprocess.check_output([_ENVIRONMENT, "browser"], text=True).strip())
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "TMPDIR": str(home),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
        "FONTCONFIG_PATH": str(prefix / "etc/fonts"),
    }
    command = [prefix / "bin/geckodriver", "--port=0", "--websocket-port=0"]
    log = Path(home) / "driver.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=variables, stdout=output, stderr=output) as driver,
    ):
        try:
            while not (port := re.search(r"Listening on .*:(\d+)\n", log.read_text())):
                assert driver.poll() is None, log.read_text()
                time.sleep(0.05)
            browser = Browser(int(port[1]), prefix / "bin/FirefoxApp/firefox", dark)
            try:
                yield browser
            finally:
                browser.quit()
        finally:
            driver.terminate()

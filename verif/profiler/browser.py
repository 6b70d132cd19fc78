"""A profile's report, as Chromium shows it."""

import os
import shutil
import subprocess

import pytest


def drawn(profile, directory):
    """The page's HTML once its scripts have run."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    profile.save(directory)
    command = [
        *(browser, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--enable-logging=stderr"),
        *["--no-sandbox"] * (os.geteuid() == 0),
        *(f"--user-data-dir={directory / 'browser'}", "--dump-dom", (directory / "report.html").as_uri()),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True, timeout=120)
    assert ":CONSOLE" not in shown.stderr
    return shown.stdout.partition('<script id="data"')[0]

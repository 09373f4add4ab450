import threading

import pytest
from PySide6.QtGui import QDesktopServices

from support.window import Driver


@pytest.fixture
def user(qtbot, monkeypatch):
    earlier = set(threading.enumerate())  # A worker that the tests share has a thread too.
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda _: False)  # Help > Manual must start no program.
    driver = Driver(qtbot, monkeypatch)
    yield driver
    workers = [
        queue.worker for queue in (driver.engine, driver.window.controllers.workers.layout_worker) if queue.worker
    ]
    driver.window.close()
    driver.window.deleteLater()
    qtbot.waitUntil(
        lambda: not any(thread.name.startswith("onnxscope") for thread in set(threading.enumerate()) - earlier),
        timeout=60_000,
    )
    qtbot.waitUntil(lambda: not any(worker.alive for worker in workers), timeout=30_000)

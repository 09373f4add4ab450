import threading

import pytest

from support.window import Driver


@pytest.fixture
def user(qtbot, monkeypatch):
    driver = Driver(qtbot, monkeypatch)
    yield driver
    workers = [runner.worker for runner in (driver.session.runner, driver.session.drawer) if runner.worker]
    driver.window.close()
    driver.window.deleteLater()
    qtbot.waitUntil(lambda: not any(thread.name.startswith("onnxscope") for thread in threading.enumerate()))
    qtbot.waitUntil(lambda: not any(worker.alive for worker in workers))

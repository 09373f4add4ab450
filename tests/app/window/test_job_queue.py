"""The job queue, with a real worker: order, cancelling, and what becomes of an exception."""

import threading

import pytest
from PySide6.QtCore import QObject

from onnxscope.app.window.job_queue import JobQueue
from onnxscope.app.worker.context import JobContext
from onnxscope.engine.records.errors import UsageError


class Observed:
    """A queue, with all that it has told its owner."""

    def __init__(self, qtbot):
        self._qtbot = qtbot
        self._parent = QObject()
        self.messages = []
        self.failures = []
        self.busy = []
        self.queue = JobQueue(
            self._parent,
            "onnxscope.app.worker.context",
            on_message=lambda message: self.on_message(message),
            on_failure=self.failures.append,
            on_busy=self.busy.append,
        )

    def on_message(self, message):
        self.messages.append(message)

    def wait(self):
        self._qtbot.waitUntil(lambda: self.queue.idle, timeout=60_000)


@pytest.fixture
def jobs(qtbot):
    observed = Observed(qtbot)
    yield observed
    observed.queue.close()


def have_a_bug(*_):
    raise AttributeError("no such thing")


def refuse(_):
    raise UsageError("That is no size.")


def assert_reported_as_bug(jobs):
    (failure,) = jobs.failures
    assert failure.startswith("Internal error, AttributeError: no such thing")
    assert jobs.busy == [True, False]


def test_a_jobs_messages_come_before_its_result_and_jobs_keep_their_order(jobs):
    jobs.queue.call(JobContext.progress, "first").then(lambda _: jobs.messages.append("done"))
    jobs.queue.call(JobContext.progress, "second")
    jobs.wait()
    first, done, second = jobs.messages
    assert [first.text, done, second.text] == ["first", "done", "second"]
    assert jobs.busy == [True, False]


def test_a_bug_in_a_job_is_reported(jobs):
    jobs.queue.submit(have_a_bug).then(jobs.messages.append)
    jobs.wait()
    assert_reported_as_bug(jobs)
    assert jobs.messages == []


def test_a_bug_is_reported_even_if_the_job_handles_its_own_failures(jobs):
    handled = []
    jobs.queue.submit(have_a_bug).then(print, failed=handled.append)
    jobs.wait()
    assert_reported_as_bug(jobs)
    assert handled == jobs.failures


def test_a_bug_in_the_done_callback_is_reported(jobs):
    jobs.queue.submit(lambda _: 1).then(have_a_bug)
    jobs.wait()
    assert_reported_as_bug(jobs)


def test_a_bug_in_the_failed_callback_is_reported(jobs):
    jobs.queue.submit(refuse).then(print, failed=have_a_bug)
    jobs.wait()
    assert_reported_as_bug(jobs)


def test_a_bug_in_handling_a_message_is_reported(jobs):
    jobs.on_message = have_a_bug
    jobs.queue.call(JobContext.progress, "working")
    jobs.wait()
    assert_reported_as_bug(jobs)


def test_an_expected_error_goes_to_one_place_in_its_own_words(jobs):
    handled = []
    jobs.queue.submit(refuse)
    jobs.queue.submit(refuse).then(print, failed=handled.append)
    jobs.wait()
    assert jobs.failures == ["That is no size."]
    assert handled == ["That is no size."]


def test_a_background_job_leaves_the_queue_free(jobs):
    jobs.queue.submit(lambda _: 1, in_background=True).then(jobs.messages.append)
    assert not jobs.queue.idle
    jobs.wait()
    assert jobs.messages == [1]
    assert jobs.busy == []


def test_a_cancelled_job_says_so_and_delivers_nothing(jobs):
    started = threading.Event()
    release = threading.Event()

    def wait_for_release(_):
        started.set()
        return release.wait(60)

    jobs.queue.submit(wait_for_release).then(jobs.messages.append, cancelled=lambda: jobs.messages.append("cancelled"))
    assert started.wait(60)
    jobs.queue.cancel()
    assert jobs.busy == [True, False]
    release.set()
    jobs.queue.submit(lambda _: "next").then(jobs.messages.append)
    jobs.wait()
    assert jobs.messages == ["cancelled", "next"]

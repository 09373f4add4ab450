"""The event bus."""

import pytest

from onnxscope.app.state.events import Event, EventBus


def test_a_listener_hears_only_its_events():
    bus = EventBus()
    heard = []
    bus.subscribe(Event.PROFILE | Event.GAIN, lambda: heard.append("results"))
    bus.subscribe(Event.THEME, lambda: heard.append("theme"))
    bus.emit(Event.GAIN)
    bus.emit(Event.BUSY)
    assert heard == ["results"]


def test_a_batch_calls_each_listener_once_at_its_end_in_the_order_of_subscription():
    bus = EventBus()
    heard = []
    bus.subscribe(Event.THEME, lambda: heard.append("first"))
    bus.subscribe(Event.PROFILE | Event.GAIN, lambda: heard.append("second"))
    with bus.batch():
        bus.emit(Event.PROFILE)
        bus.emit(Event.GAIN)
        bus.emit(Event.THEME)
        assert heard == []
    assert heard == ["first", "second"]


def test_no_listener_runs_inside_another():
    bus = EventBus()
    heard = []

    def emit_more():
        bus.emit(Event.GAIN)
        heard.append("outer")

    bus.subscribe(Event.GAIN, lambda: heard.append("inner"))
    bus.subscribe(Event.PROFILE, emit_more)
    bus.emit(Event.PROFILE)
    assert heard == ["outer", "inner"]


def test_a_listener_that_raises_stops_no_other_and_is_not_hidden():
    bus = EventBus()
    heard = []
    bus.subscribe(Event.PROFILE, lambda: 1 / 0)
    bus.subscribe(Event.PROFILE | Event.GAIN, lambda: heard.append("called"))
    with pytest.raises(ZeroDivisionError):
        bus.emit(Event.PROFILE)
    bus.emit(Event.GAIN)
    assert heard == ["called", "called"]

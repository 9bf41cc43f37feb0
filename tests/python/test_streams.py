"""The bookkeeping of queued work, against a driver whose streams advance when they are told to."""

import weakref

import pytest
from opsrunner._streams import MOST_CALLS_WITH_ARRAYS, Streams

NOT_READY = 600


class Driver:
    def __init__(self):
        self.created = 0
        self.events = set()
        self.unfinished = {}  # Each event's stream.
        self.capturing = set()
        self.waits = []

    def finish(self, stream):
        self.unfinished = {event: on for event, on in self.unfinished.items() if on != stream}

    def cuStreamIsCapturing(self, stream, status):
        status._obj.value = stream.value in self.capturing

    def cuEventCreate(self, event, flags):
        self.created += 1
        event._obj.value = self.created
        self.events.add(self.created)

    def cuEventDestroy_v2(self, event):
        self.events.remove(event.value)

    def cuEventRecord(self, event, stream):
        self.unfinished[event.value] = stream.value

    def cuEventQuery(self, event):
        return NOT_READY if event.value in self.unfinished else 0

    def cuEventSynchronize(self, event):
        self.waits.append(("host", event.value))
        del self.unfinished[event.value]

    def cuStreamWaitEvent(self, stream, event, flags):
        self.waits.append((stream.value, event.value))

    def __getattr__(self, name):
        return lambda *arguments: 0


class Thing:
    pass


@pytest.fixture
def driver():
    return Driver()


@pytest.fixture
def streams(driver):
    return Streams(driver, 0)


def test_things_are_kept_until_their_own_stream_has_passed(driver, streams):
    things = [Thing() for _ in range(3)]
    references = [weakref.ref(thing) for thing in things]
    assert streams.keep(7, things[0], [things[1]])
    assert streams.keep(8, things[2], [])
    del things

    def alive():
        streams.release_finished()
        return [reference() is not None for reference in references]

    assert alive() == [True, True, True]
    driver.finish(8)
    assert alive() == [True, True, False]
    driver.finish(7)
    assert alive() == [False, False, False]
    assert driver.events == set()


def test_no_event_enters_a_capture(driver, streams):
    driver.capturing.add(7)
    assert not streams.keep(7, Thing(), [])
    assert driver.created == 0


def test_another_stream_waits_for_the_last_use_of_an_array(driver, streams):
    array = Thing()
    for arrays in ([array], [array], [Thing()]):
        streams.keep(7, None, arrays)
    driver.capturing.add(9)
    for stream in (7, 8, 9):
        streams.order_after([array], stream)
    streams.order_after([Thing()], 8)
    assert driver.waits == [(8, 2), ("host", 2)]


def test_a_stream_waits_for_another_unless_they_are_the_same(driver, streams):
    for producer, stream in ((7, 7), (0, 1), (7, 8)):
        streams.order_after_stream(producer, stream)
    assert driver.waits == [(8, 1)]
    # A capture joins another stream of the capture, and leaves other work to the host.
    driver.capturing |= {5, 6}
    streams.order_after_stream(5, 6)
    streams.order_after_stream(7, 6)
    assert driver.waits[1:] == [(6, 2), ("host", 3)]


def test_only_calls_that_hold_arrays_wait_for_a_stream_that_is_far_behind(driver, streams):
    for _ in range(MOST_CALLS_WITH_ARRAYS + 2):
        streams.keep(7, None, [Thing()])
    assert driver.waits == [("host", 1), ("host", 2)]
    for _ in range(2 * MOST_CALLS_WITH_ARRAYS):
        streams.keep(8, Thing(), [])
    assert len(driver.waits) == 2

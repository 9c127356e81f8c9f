"""A simulator may learn that the firmware has stopped before the last of its output has been read."""

import pytest

from sdk.running.application import Application, Ending, watch

FAULT = Ending("fault", "faulted")


class Scripted(Application):
    """Each read gives the next of `events`, which is some output or the ending."""

    def __init__(self, *events):
        self.events, self.reads = list(events), 0

    def output(self, timeout):
        self.reads += 1
        event = self.events.pop(0) if self.events else b""
        if isinstance(event, Ending):
            self.ending = event
            return b""
        return event

    def clock(self):
        return self.reads / 1000

    def whereabouts(self):
        return Ending("time limit", "was still running")


@pytest.mark.parametrize("position", range(3))
def test_what_was_printed_before_a_fault_is_kept(position):
    events, shown = [b"assertion ", b"failed\n"], []
    events.insert(position, FAULT)
    assert watch(Scripted(*events), None, 60, shown.append) == (FAULT, b"assertion failed\n")
    assert b"".join(shown) == b"assertion failed\n"


@pytest.mark.parametrize("position", range(3))
def test_the_awaited_line_is_found_whole_before_a_fault(position):
    events = [b"label ", b"7\nmore"]
    events.insert(position, FAULT)
    ending, printed = watch(Scripted(*events), b"label", 60, len)
    assert (ending.outcome, printed) == ("text", b"label 7\n")


def test_an_ending_outranks_the_time_limit_and_loses_no_output():
    assert watch(Scripted(FAULT, b"late"), None, -1, len) == (FAULT, b"late")

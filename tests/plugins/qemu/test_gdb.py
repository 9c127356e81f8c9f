"""The client of QEMU's debugger."""

import socket

import pytest
from sdk_plugins.qemu.gdb import Debugger


@pytest.mark.parametrize("farewell", [b"$W00#b7", b"$X0f#ee"])
@pytest.mark.parametrize(
    "request_", [Debugger.registers, lambda each: each.read(0, 4), lambda each: each.resume("z2,0,4")]
)
def test_an_exit_in_place_of_an_answer_is_a_lost_connection(request_, farewell):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(farewell)
        with pytest.raises(ConnectionError):
            request_(Debugger(ours))

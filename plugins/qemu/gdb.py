"""The little of GDB's remote protocol that is needed to stop a core, inspect it and let it go on.

A packet from us also acknowledges QEMU's last one. While the core runs, any byte would stop it.
"""

import re
import socket
import struct

from sdk.api import ToolError
from sdk.api.runners import receive_some

SP, LR, PC, XPSR = 13, 14, 15, 16  # These are indices into `Debugger.registers`.
_GDB_NUMBERS = {XPSR: 25}
_LINK_REGISTERS = ("lr", "ra", "x30")
_PACKET_BYTES = 2000  # In hexadecimal, this many fit one of QEMU's packets.


class Debugger:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._received = b""

    def attach(self) -> None:
        # Until it has been asked for this, QEMU refuses to write single registers.
        self._description("target.xml")

    def ask(self, *commands: str) -> list[str]:
        self._send(commands)
        return [self._reply() for _ in commands]

    def resume(self, *first: str, step: bool = False) -> None:
        """Carry out the commands `first`, and run. The next packet will say why the core stopped again."""
        self._send((*first, "s" if step else "c"))
        for command in first:
            if (reply := self._reply()) != "OK":
                raise ToolError(f"QEMU's debugger answered '{reply}' to '{command}'. Run `sdk doctor`.")

    def halt(self) -> None:
        self.connection.sendall(b"+\x03")
        self.next_packet()

    def registers(self) -> tuple[int, ...]:
        """Return a Cortex-M's r0 to r15, and then xPSR."""
        data = bytes.fromhex(self.ask("g")[0])
        return struct.unpack("<17I", data[:64] + data[-4:])

    def calls(self) -> tuple[int, ...]:
        """Return the address of a core of any kind, and one inside the call that it would return to."""
        core = re.findall(r'href="(.*?)"', self._description("target.xml"))[0]
        names = re.findall(r'<reg name="(\w+)"', self._description(core))
        numbers = [names.index(name) for name in ("pc", *_LINK_REGISTERS) if name in names]
        values = self.ask(*(f"p{number:x}" for number in numbers))
        pc, *links = (int.from_bytes(bytes.fromhex(value), "little") for value in values)
        return pc, *(link - 2 for link in links)

    def _description(self, name: str) -> str:
        text, reply = "", "m"
        while reply.startswith("m"):  # More is to come.
            [reply] = self.ask(f"qXfer:features:read:{name}:{len(text):x},{_PACKET_BYTES:x}")
            text += re.sub("}(.)", lambda escape: chr(ord(escape[1]) ^ 0x20), reply[1:], flags=re.DOTALL)
        return text

    def read(self, address: int, size: int) -> bytes:
        """Read as the core would, its system registers too. The result is empty if it cannot."""
        [reply] = self.ask(f"m{address:x},{size:x}")
        return b"" if reply.startswith("E") else bytes.fromhex(reply)

    def read_word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def write(self, address: int, data: bytes) -> None:
        """Write to memory, even if it is flash."""
        for start in range(0, len(data), _PACKET_BYTES):
            chunk = data[start : start + _PACKET_BYTES]
            self.ask(f"M{address + start:x},{len(chunk):x}:{chunk.hex()}")

    def has_packet(self, *, receive: bool = False) -> bool:
        if receive:
            self._received += receive_some(self.connection)
        return 0 <= self._received.find(b"#") <= len(self._received) - 3

    def next_packet(self) -> str:
        while not self.has_packet():
            self._received += receive_some(self.connection)
        packet, _, rest = self._received.partition(b"#")
        self._received = rest[2:]
        return packet.partition(b"$")[2].decode()

    def _reply(self) -> str:
        reply = self.next_packet()
        if reply.startswith(("W", "X")):  # QEMU is exiting, and says so in place of an answer.
            raise ConnectionResetError
        return reply

    def _send(self, commands: tuple[str, ...]) -> None:
        packets = (b"$%s#%02x" % (body, sum(body) & 0xFF) for body in map(str.encode, commands))
        self.connection.sendall(b"".join(packets))


def set_register(number: int, value: int) -> str:
    return f"P{_GDB_NUMBERS.get(number, number):x}={(value & 0xFFFF_FFFF).to_bytes(4, 'little').hex()}"

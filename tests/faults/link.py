"""A network link to a port of this machine, which can be slow and which a test can break.

All links of a process share one thread. The connections through a link share its rate, each way apart.
"""

import asyncio
import functools
import socket
import threading
from collections import deque
from contextlib import suppress

HOST = "127.0.0.1"
# A real link's frames and buffer. With loopback's, a sender would fill memory and never feel the rate.
SEGMENT_BYTES, BUFFER_BYTES = 1400, 32_768
# A connection holds the link for this long at a time, and asks for its next turn this much ahead.
TURN, AHEAD = 0.03, 0.05


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _on_loop(method):
    """The method runs on the links' thread, and its caller waits for it."""

    @functools.wraps(method)
    def call(self, *given):
        return asyncio.run_coroutine_threadsafe(method(self, *given), self._loop).result()

    return call


class Link:
    """`up` is towards `port`. `mbit` is one rate or an `(up, down)` pair, and `rtt` is in seconds.

    With `packets` it carries whole MQTT packets, and `copies` decides how often each comes down.
    """

    def __init__(self, port, mbit=None, rtt=0.0, packets=False):
        rates = mbit if isinstance(mbit, tuple) else (mbit, mbit)
        self.bytes = {"up": 0, "down": 0}
        self.copies = lambda packet: 1
        self._rate = {way: rate and rate * 125_000 for way, rate in zip(self.bytes, rates, strict=True)}
        self._target, self._delay, self._packets = (HOST, port), rtt / 2, packets
        self._free_at = {"up": 0.0, "down": 0.0}
        self._flowing = {"up": asyncio.Event(), "down": asyncio.Event()}
        self._allowance, self._severed = {}, False
        self._ends, self._forgotten, self._serving = set(), set(), set()
        self._loop = _loop()
        self.port = self._listen()
        self.url = f"mqtt://{HOST}:{self.port}"
        self.mend()

    @property
    def stalled(self):
        return not all(flowing.is_set() for flowing in self._flowing.values())

    @_on_loop
    async def stall(self, *ways):
        """A partition, of both ways unless one is named: nothing passes, and neither end is told."""
        self._hold(ways)

    def stall_after(self, count, way):
        """Stall before more than `count` further bytes have gone that way."""
        self._allowance[way] = count

    @_on_loop
    async def forget(self):
        """As a router that lost its table: open connections carry nothing ever again, and new ones work."""
        self._forgotten |= self._ends

    @_on_loop
    async def reset(self):
        """Break the open connections. New ones work."""
        self._abort()

    @_on_loop
    async def sever(self):
        """Break the open connections, and each new one until `mend`."""
        self._severed = True
        self._abort()
        self._release()

    @_on_loop
    async def mend(self):
        self._severed = False
        self._allowance.clear()
        self._release()

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.sever()

    def _hold(self, ways=()):
        for way in ways or self._flowing:
            self._flowing[way].clear()

    def _release(self):
        for flowing in self._flowing.values():
            flowing.set()

    def _abort(self):
        for end in self._ends:
            end.transport.abort()

    def _socket(self):
        end = socket.socket()
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if any(self._rate.values()):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
        end.setblocking(False)
        return end

    @_on_loop
    async def _listen(self):
        listener = self._socket()
        listener.bind((HOST, 0))
        self._server = await asyncio.start_server(self._serve, sock=listener, limit=BUFFER_BYTES // 4)
        return listener.getsockname()[1]

    async def _serve(self, from_near, near):
        # The loop holds its tasks only weakly.
        self._serving.add(task := asyncio.current_task())
        task.add_done_callback(self._serving.discard)
        onward = self._socket()
        try:
            await self._loop.sock_connect(onward, self._target)
        except OSError:
            onward.close()
            near.close()
            return
        from_far, far = await asyncio.open_connection(sock=onward, limit=BUFFER_BYTES // 4)
        self._ends |= {near, far}
        if self._severed:
            self._abort()
        await asyncio.gather(self._carry(from_near, far, "up"), self._carry(from_far, near, "down"))
        self._ends -= {near, far} - self._forgotten

    async def _carry(self, source, sink, way):
        rate, in_flight = self._rate[way], deque()
        piece = int(max(SEGMENT_BYTES, min(rate * TURN, BUFFER_BYTES))) if rate else 2**18

        def arrive():
            data = in_flight.popleft()
            if sink not in self._forgotten and not sink.is_closing():
                sink.close() if data is None else sink.write(data)

        def send(data):
            """Gives the seconds until the link is free again. None is the end of the stream."""
            now = self._loop.time()
            in_flight.append(data)
            self._free_at[way] = max(self._free_at[way], now) + (len(data) / rate if data and rate else 0)
            if rate or self._delay:
                self._loop.call_at(self._free_at[way] + self._delay, arrive)
            else:
                arrive()
            return self._free_at[way] - now

        with suppress(OSError, asyncio.IncompleteReadError):
            while data := await (_packet(source) if self._packets else source.read(piece)):
                self._spend(len(data), way)
                await self._flowing[way].wait()
                if sink in self._forgotten:
                    continue
                self.bytes[way] += len(data)
                if (busy := send(data * self.copies(data) if way == "down" else data)) > AHEAD:
                    await asyncio.sleep(busy - AHEAD)
                await sink.drain()
        await self._flowing[way].wait()
        send(None)

    def _spend(self, count, way):
        if way in self._allowance:
            self._allowance[way] -= count
            if self._allowance[way] < 0:
                self._allowance.clear()
                self._hold()


async def _packet(source):
    """A packet is a byte, a length in groups of 7 bits, and that many bytes (MQTT 3.1.1, 2.2)."""
    head = await source.readexactly(2)
    while head[-1] & 0x80:
        head += await source.readexactly(1)
    return head + await source.readexactly(sum((byte & 0x7F) << 7 * i for i, byte in enumerate(head[1:])))

"""One HTTP/1.1 connection to a loopback port."""

import asyncio
import json
import ssl
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Self

REQUEST_TEMPLATE = (
    b"POST %s HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\n"
    b"anthropic-version: 2023-06-01\r\nx-api-key: dummy\r\nauthorization: Bearer dummy\r\n"
    b"%scontent-length: %d\r\n\r\n%s"
)
GZIP_MAGIC = b"\x1f\x8b"


@dataclass
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    headers: bytes

    @classmethod
    async def open(cls, port: int, headers: str = "", tls: ssl.SSLContext | None = None) -> Self:
        """`headers` are further lines for each request."""
        return cls(*await asyncio.open_connection("127.0.0.1", port, ssl=tls), headers.encode())

    async def iter_chunks(self, path: str, body: bytes) -> AsyncIterator[bytes]:
        """Posts `body`, and yields the chunks of the response. Raises unless the status is 200."""
        headers = self.headers + b"content-encoding: gzip\r\n" * body.startswith(GZIP_MAGIC)
        self.writer.write(REQUEST_TEMPLATE % (path.encode(), headers, len(body), body))
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        if head.split()[1] != b"200":
            raise RuntimeError(f"{head!r} {await self.reader.read(500)!r}")
        if length := head.partition(b"content-length:")[2].partition(b"\r")[0]:
            yield await self.reader.readexactly(int(length))
            return
        while size := int(await self.reader.readline(), 16):
            yield (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readline()

    async def post(self, path: str, body: bytes) -> bytes:
        return b"".join([chunk async for chunk in self.iter_chunks(path, body)])

    def close(self) -> None:
        self.writer.close()


async def fetch_provider_counts(port: int, path: str = "/counts") -> Counter[str]:
    connection = await Connection.open(port)
    counts = Counter(json.loads(await connection.post(path, b"")))
    connection.close()
    return counts

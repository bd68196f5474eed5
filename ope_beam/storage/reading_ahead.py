"""A buffer for a remote file, where each read is a request."""

import io
from collections.abc import Callable
from typing import Any

from ope_beam.errors import InputError

_FEWEST_BYTES_AHEAD = 1 << 12
_MOST_BYTES_AHEAD = 1 << 24
_SHARE_AHEAD = 1 / 8  # of the bytes that have been fetched since the last jump


class ReadingAhead(io.BufferedIOBase):
    """Reads further ahead the longer the reads have followed one another, so little is fetched in vain."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: InputError | None = None  # of the request that failed, if one did
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._ahead = io.BytesIO()  # what was fetched last, up to the file's position
        self._unread = 0  # of those bytes
        self._fetched_since_jump = 0

    def read(self, size: int | None = -1) -> bytes:
        data = self._ahead.read(size)
        self._unread -= len(data)
        if size is None or size < 0:
            return data + self._request(self._file.read)
        lacking = size - len(data)
        if lacking:
            ahead = min(int(self._fetched_since_jump * _SHARE_AHEAD), _MOST_BYTES_AHEAD)
            fetched = self._request(self._file.read, max(lacking, ahead, _FEWEST_BYTES_AHEAD))
            self._fetched_since_jump += len(fetched)
            self._ahead = io.BytesIO(fetched)
            self._unread = max(len(fetched) - lacking, 0)
            data += self._ahead.read(lacking)
        return data

    def _request(self, method: Callable[..., Any], *arguments: int) -> Any:
        try:
            return method(*arguments)
        except InputError as error:
            self.error = error
            raise

    def tell(self) -> int:
        return self._file.tell() - self._unread

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            return self.seek(self.tell() + offset)
        if whence == io.SEEK_SET and 0 <= offset - self.tell() <= self._unread:
            self.read(offset - self.tell())
        else:
            self._request(self._file.seek, offset, whence)
            self._start_afresh()
        return self.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

"""A text file of any compression and encoding, as UTF-8 in whole records."""

import lzma
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm.reading.options import Options
from gpukm.reading.storage import File

LONGEST_LINE = 1 << 25
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
"""Arrow would find these itself, but only in lower case."""


class TextFile:
    def __init__(self, file: File, options: Options) -> None:
        self.file, self._options = file, options

    def whole(self) -> str:
        return self._decoded(b"".join(self._chunks(1 << 22)))

    def _decoded(self, chunk: bytes, line: int = 0) -> str:
        try:
            if b"\0" in chunk:
                raise UnicodeDecodeError("utf-8", chunk, chunk.index(b"\0"), 0, "")
            return chunk.decode()
        except UnicodeDecodeError as error:
            line += chunk.count(b"\n", 0, error.start) + 1
            raise ValueError(
                f"{self.file}, line {line} is not UTF-8 text: give its encoding, as in --encoding utf-16 or cp1252"
            ) from None

    def _stream(self) -> Any:
        path, suffix = self.file.path, self.file.path.suffix.lower()
        stream = pa.input_stream(lzma.open(path) if suffix == ".xz" else str(path), _CODECS.get(suffix))  # noqa: SIM115
        return (
            stream
            if self._options.encoding == "utf-8"
            else pa.transcoding_input_stream(stream, self._options.encoding, "utf-8")
        )

    def _chunks(self, size: int) -> Iterator[Any]:
        """Whole records, as UTF-8."""
        try:
            with self._stream() as stream:
                rest = stream.read(3).removeprefix("\ufeff".encode())
                while True:
                    text = bytearray(len(rest) + max(size, len(rest)))
                    text[: len(rest)] = rest
                    with memoryview(text) as room:
                        count = stream.readinto(room[len(rest) :])
                    if not count:
                        break
                    del text[len(rest) + count :]
                    rest = text[(end := _last_record_end(text)) :]
                    if len(rest) > LONGEST_LINE:
                        raise ValueError(f"{self.file} has a line longer than the limit of {LONGEST_LINE:,} bytes")
                    if end:
                        del text[end:]
                        yield text
        except UnicodeError as error:
            raise ValueError(f"{self.file} is not {self._options.encoding} text: {error}") from error
        except (OSError, EOFError, lzma.LZMAError) as error:
            self.file.check()
            raise ValueError(f"{self.file} is truncated or damaged: {error}") from error
        self.file.check()
        if rest:
            yield rest + b"\n"


def _last_record_end(text: bytearray) -> int:
    """After the last line end that is outside quotes, or after the last of all if none near it is."""
    mark = b"\n" if b"\n" in text else b"\r"
    end = last = text.rfind(mark, 0, len(text) - (mark == b"\r")) + 1
    is_open = b'"' in text and np.count_nonzero(np.frombuffer(text, np.uint8, end) == ord('"')) % 2
    while is_open and end and last - end < 1 << 20:
        start = text.rfind(mark, 0, end - 1) + 1
        is_open, end = (is_open + text.count(b'"', start, end)) % 2, start
    return last if is_open or (not end and len(text) > 1 << 20) else end

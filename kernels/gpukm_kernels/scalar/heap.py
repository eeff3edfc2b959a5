"""Each row's nearest neighbours so far, as a heap whose first entry is the worst.

A row's heap is `size` entries from `start` in two flat arrays, float64 `keys` and int64 `ids`. Of equal keys, the
higher id is the worse. An empty entry has an infinite key.
"""

from typing import Any


def _is_worse(key: float, number: int, other_key: float, other_number: int) -> bool:
    return (key > other_key) | ((key == other_key) & (number > other_number))


def replace_worst(keys: Any, ids: Any, start: int, size: int, key: float, number: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        left, right = start + 2 * place + 1, start + min(2 * place + 2, size - 1)
        child = left + int(_is_worse(keys[right], ids[right], keys[left], ids[left]))
        if not _is_worse(keys[child], ids[child], key, number):
            break
        keys[start + place], ids[start + place] = keys[child], ids[child]
        place = child - start
    keys[start + place], ids[start + place] = key, number


def offer(keys: Any, ids: Any, start: int, size: int, key: float, number: int) -> None:
    if _is_worse(keys[start], ids[start], key, number):
        replace_worst(keys, ids, start, size, key, number)

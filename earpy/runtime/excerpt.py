"""A log that takes the same memory however long a job runs."""

from collections import deque
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Excerpt(Generic[Item]):
    """Keeps the first `length` items and the latest `length`."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._first: list[Item] = []
        self._latest: deque[Item] = deque(maxlen=length)
        self.left_out = 0

    def append(self, item: Item) -> None:
        self.left_out += len(self._latest) == self._length
        (self._first if len(self._first) < self._length else self._latest).append(item)

    def items(self) -> list[Item]:
        return [*self._first, *self._latest]

"""Results that do not depend on the batch."""

from collections.abc import Iterator
from contextlib import contextmanager

from .library import native


@contextmanager
def batch_invariant() -> Iterator[None]:
    """Makes the bits of a row or sequence depend on nothing else in its call, at some cost in speed.

    It holds for the whole process, as autograd runs on other threads. Run the backward pass inside it too.
    """
    native.enter_batch_invariance()
    try:
        yield
    finally:
        native.leave_batch_invariance()

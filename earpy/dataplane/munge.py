"""libmunge: a message that says which user wrote it, and that only one user can read."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from earpy.core.errors import EarpyError

CIPHER_OPTION, TTL_OPTION, SOCKET_OPTION, READER_OPTION = 0, 4, 8, 9
AES128 = 4
LONGEST_TTL = -1  # an answer may wait while its reader is in a pager


class MungeError(EarpyError):
    pass


class Munge:
    """Threads may share one."""

    def __init__(self, socket_path: Path | None) -> None:
        self._socket_path = socket_path
        try:
            self._library = ctypes.CDLL("libmunge.so.2")
        except OSError as error:
            raise MungeError(f"CollectorAddress needs MUNGE: {error}") from error
        self._library.munge_ctx_create.restype = ctypes.c_void_p
        self._library.munge_ctx_strerror.restype = ctypes.c_char_p
        self._free = ctypes.CDLL(None).free

    def seal(self, message: bytes, reader_uid: int) -> bytes:
        """MUNGE allows a little under 1 MiB."""
        credential = ctypes.c_void_p()
        with self._context(credential) as context:
            for option, value in ((CIPHER_OPTION, AES128), (TTL_OPTION, LONGEST_TTL), (READER_OPTION, reader_uid)):
                self._check(context, self._library.munge_ctx_set(context, option, ctypes.c_int(value)))
            self._check(context, self._library.munge_encode(ctypes.byref(credential), context, message, len(message)))
            return ctypes.string_at(credential)

    def unseal(self, credential: bytes) -> tuple[bytes, int, int]:
        """The message, and its writer's uid and gid. A credential opens once on a host."""
        message, length, uid, gid = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint(), ctypes.c_uint()
        with self._context(message) as context:
            results = map(ctypes.byref, (message, length, uid, gid))
            self._check(context, self._library.munge_decode(credential, context, *results))
            return ctypes.string_at(message, length.value), uid.value, gid.value

    @contextmanager
    def _context(self, result: ctypes.c_void_p) -> Iterator[ctypes.c_void_p]:
        context = ctypes.c_void_p(self._library.munge_ctx_create())
        try:
            if self._socket_path:
                self._check(context, self._library.munge_ctx_set(context, SOCKET_OPTION, bytes(self._socket_path)))
            yield context
        finally:
            self._free(result)
            self._library.munge_ctx_destroy(context)

    def _check(self, context: ctypes.c_void_p, status: int) -> None:
        if status:
            cause = self._library.munge_ctx_strerror(context) or b"error %d" % status
            raise MungeError(f"MUNGE: {cause.decode(errors='replace')}")

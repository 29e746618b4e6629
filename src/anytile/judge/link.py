"""One end of the socket between the judge and its child. They speak in turns."""

import pickle
import socket
from types import SimpleNamespace


class Link:
    """Arrays stream through uncopied, as copies would count against the child's memory limit."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._reader = end.makefile("rb")

    @property
    def closed(self) -> bool:
        return self._reader.closed

    def send(self, message: object) -> None:
        pickle.dump(message, SimpleNamespace(write=self._socket.sendall), protocol=5)

    def receive(self) -> object:
        try:
            return pickle.load(self._reader)
        except pickle.UnpicklingError:
            raise EOFError("the other end died in mid-message") from None

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

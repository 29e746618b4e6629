"""Answers the judge's requests."""

import gc
from typing import cast

from anytile.judge.link import Link
from anytile.judge.messages import Request
from anytile.system import processes


def _main() -> None:
    link = Link(processes.attach())

    gc.disable()  # PyTorch's many objects never die, so scanning them is time lost.
    from anytile.judge.child.serving import Server

    gc.freeze()
    gc.enable()
    server = Server()
    link.send(server.ready())
    while True:
        link.send(server.answer(cast(Request, link.receive())))


if __name__ == "__main__":  # `multiprocessing` imports this again, if a submission uses it.
    _main()

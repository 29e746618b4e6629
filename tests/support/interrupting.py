"""Ctrl-C for another process. On Windows it is an event of a console, and not a signal."""

import signal
import subprocess
import sys

# The arguments of `Popen` that give the process a console of its own.
INTERRUPTIBLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if sys.platform == "win32" else {}

_PRESS = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def press_ctrl_c(process):
    if sys.platform == "win32":
        subprocess.run([sys.executable, "-IS", "-c", _PRESS, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)

"""Makes Ctrl-C and SIGTERM end a command with one line, at any moment.

An exception from a signal handler can be swallowed, as in a garbage-collection callback, and it
waits while the main thread is in compiled code. So a thread watches for the signals, and ends the process
itself: all that is stored survives a kill. Only training and publishing first get to finish their step.
"""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

from treeheap_jax import stopping

_WORDS = {signal.SIGINT: "Interrupted", signal.SIGTERM: "Terminated"}

before_exit: list[Callable[[], object]] = [stopping.remove_temporary_folders]

_received: list[int] = []
_ending = threading.Lock()  # Whoever takes it first, the watcher or the command, has the last word.
_watcher: threading.Thread | None = None


def watch() -> None:
    global _watcher
    if _watcher is not None:
        return
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in _WORDS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As a shell sets it for a job in the background.
            signal.signal(number, lambda *_: None)
    _watcher = threading.Thread(target=_wait, args=(readable,), daemon=True)
    _watcher.start()


def stop_watching() -> None:
    """Ignores signals once the command has ended, when one would only cut its last line short."""
    _ending.acquire()
    for number in _WORDS:
        signal.signal(number, signal.SIG_IGN)


def outcome(saved: bool) -> tuple[int, str]:
    """Returns the exit status and the message of a command that was stopped."""
    number = signal.Signals(_received[0] if _received else signal.SIGINT)
    state = "The work so far is saved" if saved else "Earlier results are intact"
    return 128 + number, f"{_WORDS[number]}. {state}. Run the same command to go on."


def _wait(readable: int) -> None:
    while True:
        number = os.read(readable, 1)[0]
        if number not in _WORDS:
            continue
        _received.append(number)
        impatient = _received.count(signal.SIGINT) > 1  # A scheduler may repeat SIGTERM as a routine.
        if impatient or not stopping.request():
            _exit_now()


def _exit_now() -> None:
    _ending.acquire()
    status, message = outcome(saved=False)
    try:
        for action in reversed(before_exit):
            action()
        with suppress(OSError):
            fresh_line = "\n" if os.isatty(2) else ""  # After a progress bar.
            os.write(2, f"{fresh_line}treeheap: {message}\n".encode())
    finally:
        os._exit(status)

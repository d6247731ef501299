"""Ending all ranks when one raises, is killed or stalls, with a message that says which and why.

A rank learns of another's end only when they next exchange something, and in NCCL not even then.
So the first rank has a line to each of the others, on which a thread at either end listens. Each
line carries one message each way: how the work ended.
"""

import atexit
import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NoReturn

from datamodules.common.console import console, say
from datamodules.common.errors import UserError, listing
from wlstme.cluster import ranks
from wlstme.cluster.pausing import Paused, PauseRequests, exit_status

STALL_MINUTES = 10
"""The longest that a rank waits for anything, unless WLSTME_STALL_MINUTES says otherwise."""
GRACE_SECONDS = 5
"""For the other ranks to find the same mistake, and for the first one to report it."""
PATIENCE_SECONDS = 25
"""For a rank to notice another's failure and tidy up. It is then ended where it stands."""
MESSAGE_BYTES = 2_048
DONE, WAITED, ALL_FAILED = "", "<waited for another rank>", "<all ranks failed>"
LOST = (
    "it ended without a message, as when it is killed or out of memory. The same command resumes."
)
INTERRUPTED = "it was interrupted. The same command resumes."
_watching = threading.Lock()
_beat: object | None = None


def stall_limit() -> timedelta:
    """How long a rank waits for another."""
    text = os.environ.get("WLSTME_STALL_MINUTES") or STALL_MINUTES
    with suppress(ValueError, OverflowError):
        if float(text) > 0:
            return timedelta(minutes=float(text))
    raise UserError(f"WLSTME_STALL_MINUTES must be a number above 0, not '{text}'.")


def heartbeat(more: bool = True) -> None:
    """Mark a step of some work. While `more` are to come, only they count as progress."""
    global _beat
    _beat = object() if more else None


@contextmanager
def ending_if_stuck() -> Iterator[None]:
    """End this process if the calling thread stays in one call, as on a hung disk or GPU, or if a
    `heartbeat` is overdue, as in an endless loop.

    No rank waits for it if it is the only one, or if all are stuck. It acts later than a waiting
    rank would, which can say more.
    """
    thread, left = threading.get_ident(), threading.Event()
    limit = stall_limit().total_seconds() + PATIENCE_SECONDS + 3 * GRACE_SECONDS

    def look() -> None:
        seen, looks = None, 0  # not the clock, which runs on while Slurm suspends a job
        while not left.wait(GRACE_SECONDS):
            frame = sys._current_frames()[thread]
            now = _beat or (frame, frame.f_lasti)
            seen, looks = now, looks + 1 if now == seen else 0
            if looks * GRACE_SECONDS > limit:
                console().quiet = False
                say(
                    f"wlstme: Rank {ranks.rank()} on {os.uname().nodename} has been stuck {_too_long()}"
                )
                faulthandler.dump_traceback(sys.__stderr__ or sys.stderr)
                exit_at_once(1)

    threading.Thread(target=look, daemon=True).start()
    try:
        yield
    finally:
        left.set()


@contextmanager
def watched(launched: bool) -> Iterator[None]:
    """Leave the block on all ranks together, or fail on all. All ranks must enter it.

    If a launcher started them, a failure that leaves them out of step skips the interpreter's
    shutdown, which could wait for the others. Otherwise, the first rank kills the others.
    """
    if _watching.locked():  # as when `check` trains
        yield
        return
    with _watching:
        watch = _Watch(launched)
        try:
            yield
            ranks.barrier()
        except BaseException as error:
            watch.leave(error)
            raise
        watch.leave(None)


class _Watch:
    def __init__(self, launched: bool) -> None:
        import torch.distributed as distributed

        self.launched, self.rank = launched, ranks.rank()
        self.names = ranks.gather(f"{self.rank} on {os.uname().nodename}")
        self.peers = [0] if self.rank else list(range(1, ranks.count()))
        self.lines = distributed.new_group(backend="gloo", timeout=timedelta(days=3_650))
        self.outcomes: dict[int, str] = {}
        """By rank, in the order in which they became known."""
        self.left, self.speaking = threading.Event(), threading.Lock()
        for peer in self.peers:
            threading.Thread(target=self._listen, args=(peer,), daemon=True).start()

    def leave(self, error: BaseException | None) -> None:
        """Exchange outcomes. Raises if another rank's failure is the cause of this one's."""
        self.left.set()
        own = _outcome(error)
        if own == INTERRUPTED and set(self.outcomes.values()) - {DONE, WAITED, INTERRUPTED}:
            own = WAITED  # launchers send SIGTERM once a rank has failed
        self.outcomes[self.rank] = own
        with PauseRequests() as signals:
            if own != DONE:
                signals.listen()  # for the same reason
            summary = self._hear_the_first(own) if self.rank else self._hear_the_others(own, error)
        if summary in (DONE, ALL_FAILED):
            return
        all_waited = list(self.outcomes.values()) == [WAITED] * len(self.names)
        if error is None or (own == WAITED and not all_waited):  # else the exchange itself failed
            error = UserError(self._cause())
        elif self.rank and own != DONE and isinstance(error, UserError | OSError):
            error = UserError(f"Rank {self.names[self.rank]}: {error}")
        if self.launched:
            atexit.register(exit_at_once, exit_status(error))
        raise error

    def _hear_the_first(self, own: str) -> str:
        self._tell(own)
        limits = {DONE: stall_limit().total_seconds(), WAITED: PATIENCE_SECONDS + GRACE_SECONDS}
        self._await(limits.get(own, GRACE_SECONDS))
        summary = self.outcomes.get(0, LOST)
        if summary == LOST and (own != WAITED or self.rank == 1):
            console().quiet = False  # the first rank cannot report it
        elif summary != DONE:
            time.sleep(GRACE_SECONDS)  # a launcher ends the first rank once this one ends
        return summary

    def _hear_the_others(self, own: str, error: BaseException | None) -> str:
        if own in (DONE, WAITED) or self.launched:  # or the others are about to be killed
            self._await(GRACE_SECONDS if error else PATIENCE_SECONDS)
        outcomes = {self.outcomes.get(rank) for rank in range(len(self.names))}
        if outcomes == {DONE}:
            summary = DONE
        else:
            summary = self._cause() if outcomes & {None, DONE, WAITED, LOST} else ALL_FAILED
        self._tell(summary)
        return summary

    def _listen(self, peer: int) -> None:
        import torch

        message = torch.zeros(MESSAGE_BYTES, dtype=torch.uint8)
        try:
            torch.distributed.recv(message, peer, self.lines)
            outcome = message.numpy().tobytes().rstrip(b"\0").decode(errors="ignore")
        except RuntimeError:
            outcome = LOST
        self.outcomes[peer] = outcome
        if outcome != DONE and not self.left.wait(PATIENCE_SECONDS):
            self._abandon()

    def _abandon(self) -> NoReturn:
        self.speaking.acquire()
        if self.outcomes.get(0) in (None, LOST) and self.rank <= 1:
            console().quiet = False
            say(f"wlstme: {self._cause()}")
        if set(self.outcomes.values()) <= {DONE, WAITED}:  # so this is the rank that stalls
            faulthandler.dump_traceback(sys.__stderr__ or sys.stderr)
        exit_at_once(1)

    def _tell(self, outcome: str) -> None:
        import torch

        text = outcome.encode(errors="replace")[:MESSAGE_BYTES].ljust(MESSAGE_BYTES, b"\0")
        message = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        for peer in self.peers:
            with suppress(RuntimeError):  # it has gone
                torch.distributed.send(message, peer, self.lines)

    def _await(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while len(self.outcomes) <= len(self.peers) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _cause(self) -> str:
        outcomes = dict(self.outcomes)
        if self.rank and outcomes.get(0, LOST) != LOST:
            return outcomes[0]
        for rank, outcome in outcomes.items():
            if outcome not in (DONE, WAITED):
                return f"Rank {self.names[rank]}: {outcome}"
        stalled = [self.names[rank] for rank in (self.rank, *self.peers) if rank not in outcomes]
        return f"Rank {listing(stalled)} kept the others waiting {_too_long()}"


def _too_long() -> str:
    return (
        f"for over {stall_limit() / timedelta(minutes=1):g} minutes. The same command resumes. "
        "If it was only slow, raise WLSTME_STALL_MINUTES."
    )


def _outcome(error: BaseException | None) -> str:
    if error is None or isinstance(error, Paused):
        return DONE
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, UserError | OSError):
        return str(error) or type(error).__name__
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, RuntimeError) and "torch.distributed" in frame.f_globals["__name__"]:
        return WAITED  # gloo raises no class of its own for a peer that is late or gone
    return f"{type(error).__name__}: {error}"


def exit_at_once(status: int) -> NoReturn:
    """End without the interpreter's shutdown, in which gloo's threads can wait or abort."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)

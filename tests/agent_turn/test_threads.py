"""Blocking calls in threads: what a cancellation and the program's exit wait for."""

import asyncio
import subprocess
import sys
import threading

import pytest

from agent_turn._threads import finish_in_thread, in_thread


async def test_an_error_arrives_as_it_was_raised():
    error = TimeoutError()  # A future would replace this class with a copy.

    def fail():
        raise error

    with pytest.raises(TimeoutError) as caught:
        await in_thread(fail)
    assert caught.value is error


@pytest.mark.parametrize(("run", "waits"), [(in_thread, False), (finish_in_thread, True)])
async def test_whether_a_cancellation_waits_for_the_call(run, waits):
    began, release = threading.Event(), threading.Event()
    task = asyncio.create_task(run(lambda: began.set() or release.wait(60)))
    assert await asyncio.to_thread(began.wait, 60)
    task.cancel()
    for _ in range(10):  # Enough turns of the loop for a cancellation that nothing holds up.
        await asyncio.sleep(0)
    is_waiting = not task.done()
    release.set()
    await asyncio.wait([task])
    assert (is_waiting, task.cancelled()) == (waits, True)


EXITS = """
import asyncio, threading
from agent_turn._threads import background_loop, in_thread

def tool():
    began.wait()
    threading.main_thread().join()
    print("ended")

def step():
    began.wait()
    threading.Event().wait()

began = threading.Barrier(3)
for call in (in_thread(tool), in_thread(step, daemon=True)):
    asyncio.run_coroutine_threadsafe(call, background_loop())
began.wait()
"""


def test_the_program_waits_at_exit_for_a_thread_unless_it_is_a_daemon():
    ended = subprocess.run([sys.executable, "-c", EXITS], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stdout.strip()) == (0, b"ended")

"""What `in_order` promises, on joblib's threads."""

import hashlib
import subprocess
import sys
import threading
import time
import weakref

import joblib
import pytest

from scalebook.parallel.threads import in_order
from support import fit, policies, write


def test_results_come_in_task_order_from_tasks_that_run_together():
    all_started = threading.Barrier(3, timeout=30)

    def slowest_first(task):
        all_started.wait()
        time.sleep(0.02 * (2 - task % 3))
        return task

    with in_order(slowest_first, range(9), 3) as results:
        assert list(results) == list(range(9))


def test_the_error_is_that_of_the_first_task_in_order_and_not_in_time():
    def fail(task):
        time.sleep(0.1 if task == 1 else 0)
        if task:
            raise KeyError(task)
        return "first"

    with in_order(fail, range(6), 3) as results:
        assert next(results) == "first"
        with pytest.raises(KeyError, match="1"):
            next(results)


@pytest.mark.parametrize("good_tasks", range(6))
def test_an_error_in_making_a_task_waits_for_the_results_before_it(good_tasks):
    def tasks():
        yield from range(good_tasks)
        raise KeyError("no more")

    taken = []
    with in_order(str, tasks(), 3) as results, pytest.raises(KeyError, match="no more"):
        taken.extend(results)
    assert taken == list(map(str, range(good_tasks)))


def test_a_panic_in_a_task_is_raised_and_does_not_hang():
    with in_order(sys.exit, [7, 8], 2) as results, pytest.raises(SystemExit, match="7"):
        list(results)


def test_a_slow_consumer_lets_neither_tasks_nor_results_pile_up():
    class Rows:
        pass

    tasks, made = weakref.WeakSet(), weakref.WeakSet()

    def noted(alive):
        alive.add(rows := Rows())
        return rows

    with in_order(lambda task: noted(made), (noted(tasks) for _ in range(40)), 3) as results:
        peaks = [(time.sleep(0.005), len(tasks), len(made))[1:] for _ in results]
    assert len(peaks) == 40
    assert max(tasks for tasks, _ in peaks) <= 3 + 1
    assert max(results for _, results in peaks) <= 3 + 1


@pytest.mark.parametrize("fails", [False, True])
def test_leaving_early_joins_the_running_tasks_and_starts_no_others(fails):
    started, ended, threads_before = [], [], set(threading.enumerate())

    def work(task):
        started.append(task)
        time.sleep(0.2 if task else 0.05)
        ended.append(task)
        return 1 / (not fails)

    with pytest.raises(ZeroDivisionError), in_order(work, range(50), 2) as results:
        next(results) / 0
    assert sorted(started) == sorted(ended)
    assert 2 <= len(started) <= 3
    assert set(threading.enumerate()) <= threads_before


def test_the_interpreter_waits_for_the_tasks_of_a_pass_that_was_never_left():
    program = """
import time
from scalebook.parallel.threads import in_order

def work(seconds):
    time.sleep(seconds)
    print("ended", seconds)

unfinished = in_order(work, [0.1, 0.6], 2)
next(unfinished.__enter__())
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "ended 0.1\nended 0.6\n", "")


def test_a_programs_own_joblib_settings_change_nothing(capsys):
    with joblib.parallel_config(backend="loky", verbose=60), in_order(id, [sys, time], 2) as results:
        assert list(results) == [id(sys), id(time)]
    assert capsys.readouterr() == ("", "")


@pytest.mark.usefixtures("small_tasks")
def test_joblib_runs_a_fits_tasks_and_its_digests(monkeypatch):
    pools, run = [], joblib.Parallel.__call__
    monkeypatch.setattr(joblib.Parallel, "__call__", lambda *given: pools.append(given[0]) or run(*given))
    monkeypatch.setattr("scalebook.sources.passes._SMALL_BYTES", 0)
    path = write("data.parquet", policies(1024))
    (source,) = fit(path, numeric=["age"], workers=3).manifest.sources
    assert [pool.n_dispatched_tasks for pool in pools] == [1, 4]
    with open(path, "rb") as file:
        assert source.sha256 == hashlib.file_digest(file, "sha256").hexdigest()

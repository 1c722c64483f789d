import os
import signal

import pytest

from coins import coin
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import Worker
from support import refusal


def test_the_answer_to_a_job_that_was_cut_short_is_never_taken_for_the_next(desk):
    here = desk()
    worker = Worker(Settings(niceness=3), here.library.probe_cache)
    with pytest.raises(ZeroDivisionError):
        worker.judge(here.open(coin(0.9), selector="naive"), print, stop=lambda: 1 / 0)
    assert worker.judge(here.open(coin(0.1), selector="freeze"), print, lambda: False).verdict == "reject"
    assert os.getpriority(os.PRIO_PROCESS, worker.pid) == min(os.nice(0) + 3, 19)
    worker.close()


def test_a_worker_that_hangs_before_it_takes_its_job_meets_the_time_limit(desk):
    here = desk()
    worker = Worker(Settings(probe_timeout=1), here.library.probe_cache)
    worker._start()
    os.kill(worker.pid, signal.SIGSTOP)
    assert "probe_timeout" in refusal(Code.PROBE_FAILED, worker.judge, here.open(coin(0.9)), print, lambda: False)
    assert worker.pid is None

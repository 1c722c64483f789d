import pytest

from skill_marshal_core.robot.rate_meter import RateMeter


@pytest.mark.parametrize(("rate", "wrong"), [(2, True), (15, True), (18, False), (22, False), (200, True)])
def test_a_rate_far_from_the_tasks_is_named(rate, wrong):
    meter = RateMeter(20)
    meter.step(1000)
    assert (meter.rate, meter.complaint(), meter.is_settled) == (None, "", False)
    for step in range(1, 301):
        meter.step(1000 + step / rate)
    assert meter.rate == pytest.approx(rate) and meter.is_settled
    assert (f"is {rate}.0 Hz, but the skills were probed at their task's 20 Hz" in meter.complaint()) == wrong


def test_a_clock_that_stands_still_gives_no_rate():
    meter = RateMeter(20)
    for _ in range(30):
        meter.step(0)
    assert meter.rate is None

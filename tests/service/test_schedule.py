import json
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sdflmq_pso as fl
from sdflmq_pso.service.schedule import DAY, Calendar, Daily, Every
from sdflmq_pso.settings.service import ServiceSettings

BERLIN, HOUR = ZoneInfo("Europe/Berlin"), 3600


class Hub:
    """A machine with a wall clock and a steady one, whose service notes the local time of each run."""

    def __init__(self, start, *, at=None, every=None):
        self.wall, self.steady = datetime.fromisoformat(start).replace(tzinfo=BERLIN).timestamp(), 0.0
        self.runs, self._at, self._every, self.schedule = [], at, every, None
        self.restart()

    def restart(self, after=0):
        saved = json.loads(json.dumps(self.schedule.state())) if self.schedule else {}
        self.wall, self.steady = self.wall + after, 5.0
        calendar = Calendar(lambda: self.wall, BERLIN)
        if self._at:
            self.schedule = Daily([time.fromisoformat(own) for own in self._at.split(",")], calendar, saved)
        else:
            self.schedule = Every(self._every, calendar, saved, first=False)

    def wait(self, seconds):
        end = self.steady + seconds
        while self.steady < end:
            if not (left := self.schedule.left(self.steady)):
                self.schedule.take(self.steady)
                self.runs.append(f"{datetime.fromtimestamp(self.wall, BERLIN):%d %H:%M}")
                continue
            assert left >= 1, "it would spin"
            step = min(left, 600, end - self.steady)
            self.wall, self.steady = self.wall + step, self.steady + step
        return self.runs


def test_a_new_schedule_waits_for_its_next_time():
    assert Hub("2027-01-04 15:00", at="02:00,14:00").wait(DAY) == ["05 02:00", "05 14:00"]


def test_the_night_that_has_a_time_twice_runs_it_once():
    assert Hub("2027-10-30 12:00", at="02:30").wait(2 * DAY) == ["31 02:30", "01 02:30"]


def test_a_restart_in_the_repeated_hour_runs_nothing_again():
    hub = Hub("2027-10-31 02:00", at="02:30")
    hub.wait(HOUR + 600)
    hub.restart()
    assert hub.wait(3 * HOUR) == ["31 02:30"]


def test_the_night_that_skips_a_time_still_runs():
    assert Hub("2027-03-27 12:00", at="02:30").wait(2 * DAY) == ["28 03:00", "29 02:30"]


@pytest.mark.parametrize(
    ("when", "runs"),
    [({"at": "02:00"}, ["09 12:00", "10 02:00"]), ({"every": 14 * HOUR}, ["09 12:00", "10 02:00"])],
)
def test_five_missed_days_run_once(when, runs):
    hub = Hub("2027-01-04 12:00", **when)
    hub.restart(after=5 * DAY)
    assert hub.wait(DAY) == runs


def test_a_restart_keeps_the_beat():
    hub = Hub("2027-01-04 12:00", every=6 * HOUR)
    hub.wait(7 * HOUR)
    hub.restart(after=HOUR)
    assert hub.wait(5 * HOUR) == ["04 18:00", "05 00:00"]


@pytest.mark.parametrize("jump", [-3 * DAY, -HOUR, HOUR, 400 * DAY])
def test_setting_the_clock_does_not_move_an_interval(jump):
    hub = Hub("2027-01-04 12:00", every=6 * HOUR)
    hub.wait(HOUR)
    hub.wall += jump
    assert len(hub.wait(5 * HOUR - 60)) == 0
    assert len(hub.wait(120)) == 1


def test_a_clock_that_boots_in_1970_repeats_no_night_and_loses_none():
    hub = Hub("2027-01-04 01:00", at="02:00")
    hub.wait(2 * HOUR)
    right = hub.wall
    hub.restart(after=2 * DAY + 12 * HOUR - right)
    hub.wait(60)
    hub.wall = right
    assert hub.wait(DAY) == ["04 02:00", "05 02:00"]


def test_a_clock_that_was_years_ahead_does_not_stop_the_nights():
    hub = Hub("2027-01-04 12:00", at="02:00")
    right, hub.wall = hub.wall, hub.wall + 3650 * DAY
    hub.wait(60)
    hub.wall = right
    hub.restart()
    assert hub.wait(DAY)[1:] == ["05 02:00"]


@given(st.lists(st.tuples(st.integers(-50, 50), st.integers(1, 30), st.booleans()), max_size=6))
def test_no_night_runs_twice_whatever_the_clock_does(changes):
    hub, nights = Hub("2027-10-29 12:00", at="02:30"), []
    take = Daily.take

    def note(self, now):
        nights.append((datetime.fromtimestamp(hub.wall, BERLIN) - timedelta(hours=2.5)).date())
        take(self, now)

    for jump, hours, restart in changes:
        hub.wall += jump * HOUR
        if restart:
            hub.restart()
        hub.schedule.take = note.__get__(hub.schedule)
        hub.wait(hours * HOUR)
    assert len(nights) == len(set(nights))


@pytest.mark.parametrize(
    ("every", "seconds"),
    [("6h", 21_600), (" 1H 30m", 5400), ("90", 90), (2.5, 2.5), ("7 days", 604_800), (timedelta(1), DAY)],
)
def test_a_length_of_time_is_read_as_it_is_typed(every, seconds):
    assert ServiceSettings.checked({"every": every}).every == seconds


@pytest.mark.parametrize("at", ["2:00,14:00", ["14:00", time(2)], " 02:00:00 , 14:00"])
def test_times_of_day_are_read_as_they_are_typed(at):
    assert ServiceSettings.checked({"at": at}).at == [time(2), time(14)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"every": "nightly"}, "every must be a length of time"),
        ({"every": "-6h"}, "every must be a length of time"),
        ({"every": float("nan")}, "every must be a length of time"),
        ({"every": "0s"}, "longer than 0"),
        ({"wait": "1 month"}, "wait must be a length of time"),
        ({"at": "24:00"}, "at must be a time of day"),
        ({"at": 2}, "at must be a time of day"),
        ({"at": "02:00", "every": "1d"}, "not both"),
    ],
)
def test_a_bad_schedule_is_refused_by_name(settings, cause):
    with pytest.raises(fl.InputError, match=cause):
        ServiceSettings.checked(settings)

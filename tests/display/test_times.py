import time

import pytest

from fleet.display import render_teams
from fleet.display.text import clock
from fleet.results.times import duration


@pytest.fixture
def an_hour_east(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-5, "0s"), (0.4, "0s"), (59, "59s"), (60, "1m"), (119, "1m59s"), (725, "12m"), (7199, "1h59m"), (90_000, "1d1h")],
)
def test_a_length_of_time(seconds, shown):
    assert duration(seconds) == shown


def test_a_time_has_its_date_whether_it_is_past_or_ahead(an_hour_east):
    assert clock("2001-02-03T04:05:06.789Z") == "2001-02-03 05:05:06"
    assert clock("2101-02-03T04:05:06.789Z") == "2101-02-03 05:05:06"


@pytest.mark.parametrize(
    ("from_systemd", "shown"),
    [
        ("Thu 2030-01-31 02:00:00 CET", "2030-01-31 02:00:00"),
        ("Thu 2030-01-31 02:00:00 UTC", "2030-01-31 03:00:00"),
        ("Thu 2030-01-31 02:00:00 JST", "2030-01-31 02:00:00 JST"),
        ("never", "never"),
    ],
)
def test_a_schedule_s_next_time_has_the_same_format(an_hour_east, from_systemd, shown):
    text = render_teams.RENDERERS["schedule add"]({"schedule": {"name": "nightly", "next": from_systemd}})
    assert text == f"nightly runs next at {shown}"

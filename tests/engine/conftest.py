import pytest

from feedline.engine.scheduled_job import ScheduledJob


@pytest.fixture
def native_jobs(monkeypatch):
    """Gets an entry whenever rows that were planned with their chunk go to the core."""
    found, run = [], ScheduledJob._run_native
    monkeypatch.setattr(ScheduledJob, "_run_native", lambda *a: found.append(1) or run(*a))
    return found

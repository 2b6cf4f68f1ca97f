import pytest

from feedline.engine.running_job import RunningJob


@pytest.fixture
def native_jobs(monkeypatch):
    """Gets an entry whenever rows that were planned with their chunk go to the core."""
    found, run = [], RunningJob._run_native
    monkeypatch.setattr(RunningJob, "_run_native", lambda *a: found.append(1) or run(*a))
    return found

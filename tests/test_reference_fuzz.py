"""A short run of what `python -m benchmarks.fuzz_executor` does at length."""

from collections import Counter

from tests.mutants import status_of_mutant


def test_damaged_modules_run_or_are_refused(reference):
    statuses = Counter(status_of_mutant(seed, reference) for seed in range(150))
    assert "crash" not in statuses
    assert min(statuses["ok"], statuses["unsupported"]) > 20

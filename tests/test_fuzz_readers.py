import pytest

from tests.fuzz_readers import READERS, is_read


@pytest.mark.parametrize("reader", READERS)
def test_a_spoilt_file_is_read_or_refused(reader, tmp_path):
    # Both must happen, or the files are not spoilt enough, or too much.
    assert {is_read(reader, seed, tmp_path) for seed in range(150)} == {True, False}

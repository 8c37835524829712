import pytest

from tests.fuzz_readers import READERS, archive, assembly, is_read

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("reader", READERS)
def test_a_spoilt_file_is_read_or_refused(reader, tmp_path):
    # Both must happen, or the files are not spoilt enough, or too much.
    assert {is_read(reader, seed, tmp_path) for seed in range(150)} == {True, False}


def test_a_misplaced_value_whose_own_operand_is_defined_nowhere(tmp_path):
    assert is_read(assembly, 2695, tmp_path)


def test_a_zip_entry_with_no_name(tmp_path):
    assert not is_read(archive, 3837, tmp_path)

"""``tf_record_iterator`` goes on past damage, and shifts nothing."""

import pytest

import resilient_train as rt
from resilient_train._tf import tf
from tests.input.test_queues import hand_written_loop
from tests.support import all_but, queue_input, write_records

pytestmark = pytest.mark.tf14


def id_of(record):
    return tf.train.Example.FromString(record).features.feature["id"].int64_list.value[0]


def test_it_loses_what_training_loses_and_the_damage_is_one_event(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9), flip=[0, 6])
    with rt.protect(rt.Policy(independent_streams=True), model_dir=tmp_path):
        assert list(map(id_of, tf.python_io.tf_record_iterator(path))) == all_but(9, 0, 6)
        assert hand_written_loop(lambda: queue_input([path], threads=1)()["id"]) == all_but(9, 0, 6)
    assert len(rt.load_report(tmp_path).damaged_ranges) == 2


def test_a_lost_record_can_be_counted(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9), flip=[6])
    with rt.protect(model_dir=tmp_path):
        assert sum(1 for _ in tf.python_io.tf_record_iterator(path)) == 9


def test_files_that_are_read_in_step_are_not_shifted(tmp_path):
    paths = write_records(tmp_path / "a.rec", range(9)), write_records(tmp_path / "b.rec", range(9), flip=[4])
    with pytest.raises(rt.PairingError, match="b.rec"), rt.protect(model_dir=tmp_path):
        for one, other in zip(*map(tf.python_io.tf_record_iterator, paths)):
            assert id_of(one) == id_of(other)


def test_a_policy_that_allows_no_bad_data_stops_it(tmp_path):
    path = write_records(tmp_path / "a.rec", range(9), flip=[4])
    with pytest.raises(rt.DataBudgetError, match="a.rec"), rt.protect(
        rt.Policy(max_bad_fraction=0), model_dir=tmp_path
    ):
        list(tf.python_io.tf_record_iterator(path))


def test_a_missing_file_raises_what_it_does_in_stock(tmp_path):
    with rt.protect(), pytest.raises(tf.errors.NotFoundError):
        list(tf.python_io.tf_record_iterator(str(tmp_path / "absent.rec")))

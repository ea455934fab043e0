from hypothesis import given
from hypothesis import strategies as st

from walkaway.common import range_map
from walkaway.common.ranges import to_ranges


@given(st.lists(st.tuples(st.sets(st.integers(0, 14)), st.integers(1, 2))))
def test_it_behaves_as_a_dict_and_keeps_equal_neighbours_in_one_span(changes):
    spans, plain = [], {}
    for jobs, value in changes:
        range_map.update(spans, to_ranges(jobs), lambda old, value=value: max(old or 0, value))
        plain |= {job: max(plain.get(job, 0), value) for job in jobs}
    assert [range_map.lookup(spans, job) for job in range(16)] == [plain.get(job) for job in range(16)]
    assert len(spans) == sum(plain.get(job - 1) != value for job, value in plain.items())
    assert all(
        range_map.overlaps(spans, job, job + 2) == bool({job, job + 1} & plain.keys()) for job in range(16)
    )

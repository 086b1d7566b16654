from hypothesis import given, settings
from hypothesis import strategies as st

from kubeling._schema.managedfields.fieldset import difference, intersection, of_paths, paths, union

PATHS = st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map(".".join))


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(PATHS, PATHS)
def test_trees_of_fields_behave_as_sets_of_paths(left, right):
    one, other = of_paths(left), of_paths(right)
    assert {path[1:] for path in paths(one)} == left
    assert union(one, other) == of_paths(left | right)
    assert intersection(one, other) == of_paths(left & right)
    assert difference(one, other) == of_paths(left - right)
    outside = {path for path in left if not any(f"{path}.".startswith(f"{prefix}.") for prefix in right)}
    assert difference(one, other, with_descendants=True) == of_paths(outside)
    assert (one, other) == (of_paths(left), of_paths(right))

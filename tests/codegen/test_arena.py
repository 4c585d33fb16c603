from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.codegen.arena import ALIGNMENT, Buffer, View, allocate, collapsed

lives = st.tuples(st.integers(0, 9), st.integers(0, 9)).map(sorted)
buffers = st.builds(lambda size, life: Buffer(size, *life), st.integers(1, 1000), lives)


@settings(derandomize=True, database=None, deadline=None)
@given(st.dictionaries(st.text("abcd", max_size=2), buffers))
def test_buffers_in_use_together_never_share_a_byte(given):
    offsets, size = allocate(given)
    ends = {name: offsets[name] + buffer.size for name, buffer in given.items()}
    assert all(offset % ALIGNMENT == 0 for offset in offsets.values())
    assert max(ends.values(), default=0) <= size < max(ends.values(), default=0) + ALIGNMENT
    for a, b in combinations(given, 2):
        if given[a].first <= given[b].last and given[b].first <= given[a].last:
            assert ends[a] <= offsets[b] or ends[b] <= offsets[a]


def test_a_chain_takes_its_two_largest_neighbours():
    chain = {str(step): Buffer(64 * n, step, step + 1) for step, n in enumerate([4, 2, 4, 1, 3])}
    assert allocate(chain).size == 64 * 6


def test_a_small_buffer_goes_into_a_gap():
    given = {"early": Buffer(256, 0, 1), "long": Buffer(128, 0, 5), "late": Buffer(64, 2, 5)}
    assert allocate(given) == ({"early": 0, "long": 256, "late": 0}, 384)


def test_axes_join_only_where_every_view_is_contiguous():
    shape = (2, 3, 4, 5)
    whole, inner = View.packed("a", shape), View.packed("b", (2, 3, 6, 5)).part([0] * 4, shape)
    assert collapsed([whole], shape, 0)[0].shape == (1, 1, 120)
    assert collapsed([whole], shape, 1)[0].shape == (1, 24, 5)
    assert [view.shape for view in collapsed([whole, inner], shape, 0)] == [(1, 6, 20)] * 2

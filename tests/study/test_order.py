import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from federation.intake.cohort import lexical_order


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2**64 - 1)), unique=True))
def test_the_quick_order_is_the_lexical_one(pairs):
    first, second = np.array(pairs, dtype=np.uint64).reshape(-1, 2).T
    assert lexical_order(first, second).tolist() == np.lexsort([second, first]).tolist()

import numpy as np

import feedline as fl
from tests.support import until_error


def test_a_key_that_is_no_integer_fails_at_its_own_element():
    ds = fl.Dataset.range(500).group_by_window(lambda x: "a" if x == 300 else 0, lambda _, window: window, 1)
    before, error = until_error(iter(ds))
    assert (len(before), type(error)) == (300, TypeError)


def test_an_answer_counts_as_it_was_when_the_function_returned():
    flag = np.zeros((), bool)
    assert len(list(fl.Dataset.range(1000).take_while(lambda x: np.less(x, 50, out=flag)))) == 50

from hypothesis import given
from hypothesis import strategies as st

from spvdbg.comparison.minimise import minimise


@given(st.integers(1, 60).flatmap(lambda size: st.tuples(st.just(size), st.sets(st.integers(0, size - 1), min_size=1))))
def test_it_finds_exactly_the_needed_items_and_never_asks_twice(problem):
    size, needed = problem
    asked = []

    def judge(items):
        asked.append(tuple(items))
        return "passes" if needed <= set(items) else "fails"

    assert minimise(range(size), judge) == sorted(needed)
    assert len(asked) == len(set(asked))


@given(st.integers(1, 12), st.randoms(use_true_random=False))
def test_whatever_the_judge_says_no_one_item_can_be_left_out(size, random):
    answers = {tuple(range(size)): "passes", (): "fails"}

    def judge(items):
        return answers.setdefault(tuple(items), random.choice(["passes", "fails", "can't tell"]))

    kept = minimise(range(size), judge)
    assert judge(kept) == "passes"
    assert all(answers[tuple(each for each in kept if each != item)] != "passes" for item in kept)


def test_a_few_needed_among_many_take_few_tries():
    tries = []
    found = minimise(range(4096), lambda items: tries.append(1) or ("passes" if {77, 3000} <= set(items) else "fails"))
    assert found == [77, 3000] and len(tries) < 100

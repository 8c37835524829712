"""Lines up two long, repetitive sequences in about n log n steps."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

Keys = Sequence[Hashable]
Pair = tuple[int, int]

_SMALL = 100  # up to this many items a side, a quadratic search costs next to nothing
_DEEPEST = 24  # rounds of splitting at one level; each is linear in all, so this bounds the whole


def line_up(levels: Sequence[tuple[Keys, Keys]], ends: tuple[Keys, Keys]) -> list[Pair]:
    """Rising pairs of indices. Each level gives a key for every item of both sides, the strictest level first.

    Where a stretch starts or stops with equal keys in `ends`, those items are paired with no search.
    """
    pairs: list[Pair] = []
    gaps = [(range(len(ends[0])), range(len(ends[1])), 0, 0)]
    while gaps:
        left, right, level, depth = gaps.pop()
        left, right = _trim(left, right, *ends, pairs)
        if not left or not right or level == len(levels):
            continue
        anchors = _anchors(left, right, *levels[level]) if depth < _DEEPEST else []
        if not anchors:
            gaps.append((left, right, level + 1, 0))
            continue
        pairs += anchors
        fences = [(left.start - 1, right.start - 1), *anchors, (left.stop, right.stop)]
        for (a, b), (next_a, next_b) in pairwise(fences):
            if next_a > a + 1 and next_b > b + 1:
                gaps.append((range(a + 1, next_a), range(b + 1, next_b), level, depth + 1))
    return sorted(pairs)


def _trim(left: range, right: range, a: Keys, b: Keys, pairs: list[Pair]) -> tuple[range, range]:
    while left and right and a[left[0]] == b[right[0]]:
        pairs.append((left[0], right[0]))
        left, right = left[1:], right[1:]
    while left and right and a[left[-1]] == b[right[-1]]:
        pairs.append((left[-1], right[-1]))
        left, right = left[:-1], right[:-1]
    return left, right


def _anchors(left: range, right: range, a: Keys, b: Keys) -> list[Pair]:
    """Patience diff: keys that each side has once. Failing those, the same number of times; failing those, any."""
    if max(len(left), len(right)) <= _SMALL:
        matcher = SequenceMatcher(None, a[left.start : left.stop], b[right.start : right.stop], autojunk=False)
        blocks = matcher.get_matching_blocks()
        return [(left[block.a + step], right[block.b + step]) for block in blocks for step in range(block.size)]
    in_a, in_b = _places(left, a), _places(right, b)
    shared = [(places, in_b[key]) for key, places in in_a.items() if key in in_b]
    even = [each for each in shared if len(each[0]) == len(each[1])]
    chosen = [each for each in even if len(each[0]) == 1] or even or shared
    return _longest_rising(sorted(pair for each in chosen for pair in zip(*each, strict=False)))


def _places(indices: range, keys: Keys) -> dict[Hashable, list[int]]:
    places = defaultdict(list)
    for index in indices:
        places[keys[index]].append(index)
    return places


def _longest_rising(pairs: list[Pair]) -> list[Pair]:
    tops: list[int] = []
    chains: list[int] = []
    previous = []
    for index, (_, value) in enumerate(pairs):
        pile = bisect_left(tops, value)
        previous.append(chains[pile - 1] if pile else -1)
        tops[pile : pile + 1], chains[pile : pile + 1] = [value], [index]
    rising, index = [], chains[-1] if chains else -1
    while index >= 0:
        rising.append(pairs[index])
        index = previous[index]
    return rising[::-1]

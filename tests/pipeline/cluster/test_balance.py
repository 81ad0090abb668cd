"""Workers agree on an even share of the live cameras."""

from hypothesis import given
from hypothesis import strategies as st

from tracklane.pipeline.cluster.balance import assign
from tracklane.pipeline.domain.heartbeats import DecoderHeartbeat, HeldCamera

loads = st.lists(st.sampled_from([0, 1, 2, 7.5, 62, 250]), max_size=30)


def worker(name, held, token=1, accepting=True):
    live = {camera: HeldCamera(load, token) for camera, load in held.items()}
    return DecoderHeartbeat(id=name, live=live, accepting=accepting)


def test_one_heavy_camera_weighs_as_many_light_ones():
    held = {"4k": 250} | {f"small{n}": 25 for n in range(10)}
    shares = assign(held, [worker("a", held), worker("b", {})])
    assert sorted(map(len, shares.values())) == [1, 10]


def test_the_later_lease_counts_and_a_leaver_gets_nothing():
    both = {"x": 1, "y": 1}
    workers = [worker("a", both), worker("b", {"y": 1}, token=2), worker("c", {"z": 0.1}, accepting=False)]
    assert assign("xyz", workers) == {"a": {"x", "z"}, "b": {"y"}}


@given(st.lists(loads, min_size=1, max_size=5), st.integers(0, 9), st.randoms())
def test_all_agree_on_one_even_plan_that_then_stands(holdings, free, random):
    held = [{f"{n}.{m}": load for m, load in enumerate(each)} for n, each in enumerate(holdings)]
    known = {name: load for each in held for name, load in each.items()} | {f"new{n}": 0 for n in range(free)}
    workers = [worker(str(n), each) for n, each in enumerate(held)]
    for _ in range(10):
        shares = assign(known, workers)
        assert shares == assign(random.sample(list(known), len(known)), random.sample(workers, len(workers)))
        assert sorted(name for share in shares.values() for name in share) == sorted(known)
        workers = [worker(name, {each: known[each] for each in share}) for name, share in shares.items()]

    assert assign(known, workers) == shares
    if all(known.values()):
        totals = [sum(map(known.get, share)) for share in shares.values()]
        assert max(totals) - min(totals) <= max(0.1 * max(totals), max(known.values(), default=0) / 0.75)

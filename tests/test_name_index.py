import random

from adgrove.runtime.name_index import UNKNOWN, NameIndex


def test_it_agrees_with_a_dict_as_names_come_and_go():
    rng, index, places = random.Random(0), NameIndex(), {}
    names = [f"offer {n}" for n in range(3_000)]
    for place in range(6_000):
        name = rng.choice(names)
        places[name] = UNKNOWN if rng.random() < 0.2 else place
        index.put(name, places[name])
    found, are_known = index.find(names)
    assert (found.tolist(), are_known) == ([places.get(name, UNKNOWN) for name in names], False)
    assert index.find([name for name, place in places.items() if place != UNKNOWN])[1]

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from mlxtend import frequent_patterns

import gpukm
from gpukm.methods import itemsets


def table_of(n, items, seed=0):
    rng = np.random.default_rng(seed)
    habits = rng.random((6, items)) < 5 / items
    table = (habits[rng.integers(6, size=n)] & (rng.random((n, items)) < 0.8)) | (rng.random((n, items)) < 1 / items)
    return pd.DataFrame(table, columns=[f"item {at}" for at in range(items)])


@pytest.mark.parametrize("by_product", [False, True])
@pytest.mark.parametrize(
    ("n", "items", "support", "max_len"), [(1, 9, 1, None), (65, 12, 0.2, None), (1100, 30, 0.03, 3)]
)
def test_equals_mlxtend(n, items, support, max_len, by_product, backend, monkeypatch):
    monkeypatch.setattr(itemsets, "WORDS_A_PRODUCT", 0 if by_product else 1 << 30)
    monkeypatch.setattr(itemsets, "CHUNK_CANDIDATES", 37)
    monkeypatch.setattr(itemsets, "SAMPLE_CANDIDATES", 4)
    table = table_of(n, items)
    ours = gpukm.apriori(table, support, max_len, backend)
    theirs = frequent_patterns.apriori(table, support, use_colnames=True, max_len=max_len)
    assert len(ours) == len(theirs) > 5
    assert {found.items: found.support for found in ours} == dict(zip(theirs.itemsets, theirs.support, strict=True))


def test_rules_equal_mlxtends():
    table = table_of(1000, 25)
    ours = pd.DataFrame(gpukm.association_rules(gpukm.apriori(table, 0.04), min_confidence=0.61234, min_lift=1.5))
    sets = frequent_patterns.apriori(table, 0.04, use_colnames=True)
    theirs = frequent_patterns.association_rules(sets, min_threshold=0.61234).query("lift >= 1.5")
    both = ours.merge(theirs, on=["antecedents", "consequents"])
    assert len(both) == len(ours) == len(theirs) > 100
    for name in ("support", "confidence", "lift"):
        assert both[f"{name}_x"].to_numpy() == pytest.approx(both[f"{name}_y"].to_numpy())
    assert ours.lift.is_monotonic_decreasing


def test_every_form_of_baskets_gives_the_same():
    table = table_of(200, 15).to_numpy()
    baskets = [np.flatnonzero(row) for row in table]
    forms = (
        table.astype(float),
        table.tolist(),
        table.astype(int).tolist(),
        np.asfortranarray(table),
        scipy.sparse.csc_array(table),
        pd.DataFrame(table),
    )
    for form in (*forms, baskets, ([*basket, *basket] for basket in baskets), pd.Series(map(set, baskets))):
        assert set(gpukm.apriori(form, 0.1)) == set(gpukm.apriori(table, 0.1))


def test_thresholds_are_met_exactly():
    found = gpukm.apriori([["a", "b"]] * 7 + [["a"]] * 3 + [[]] * 90, 0.07)
    assert [(sorted(items), baskets) for items, _, baskets in found] == [(["a"], 10), (["b"], 7), (["a", "b"], 7)]
    assert [rule.confidence for rule in gpukm.association_rules(found, 0.7)] == [1, 0.7]
    assert gpukm.apriori([[], []]) == gpukm.association_rules([]) == []


@pytest.mark.parametrize(
    ("baskets", "message"),
    [
        (["milk", "tea"], "basket 0 is 'milk'"),
        ([], "no baskets"),
        ([["a", np.nan]], "missing value nan"),
        (np.array([[1, 3]]), "row 0, column 1 has 3"),
        (pd.DataFrame({"tea": [1, np.nan]}), "row 1, column 'tea' has nan"),
    ],
)
def test_bad_baskets_are_refused(baskets, message):
    with pytest.raises(ValueError, match=message):
        gpukm.apriori(baskets)


@pytest.mark.parametrize(
    ("baskets", "support"),
    [([range(60), *[[at] for at in range(99)]], 0.01), (np.random.default_rng(0).random((3000, 300)) < 0.5, 0.04)],
)
def test_too_many_itemsets_are_refused(baskets, support):
    with (
        gpukm.limits(memory="1GB"),
        pytest.raises(MemoryError, match=r"itemsets, at least [\d,]+ of them.*GB.*max_len"),
    ):
        gpukm.apriori(baskets, support)

"""Association rules, from frequent itemsets."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from gpukm import resources
from gpukm.methods.itemsets import Itemset
from gpukm.settings import check_number

RULE_BYTES, CHECKED_RULES = 200, 1 << 16


class Rule(NamedTuple):
    antecedents: frozenset[Hashable]
    consequents: frozenset[Hashable]
    support: float
    """The share of the baskets that hold both."""
    confidence: float
    """The share of those with the antecedents that hold the consequents too."""
    lift: float
    """The confidence, over the consequents' own support."""


def association_rules(itemsets: Iterable[Itemset], min_confidence: float = 0.8, min_lift: float = 0) -> list[Rule]:
    """The ways to split each of `apriori`'s itemsets in two that reach this confidence and lift, highest lift first."""
    check_number("min_confidence", min_confidence, most=1)
    check_number("min_lift", min_lift)
    given = list(itemsets)
    if not all(isinstance(itemset, Itemset) for itemset in given):
        raise ValueError("itemsets must be the list that gpukm.apriori returns")
    codes = {item: 1 << at for at, item in enumerate({item: None for itemset in given for item in itemset.items})}
    parts = [sorted(map(codes.__getitem__, itemset.items)) for itemset in given]
    known = dict(zip(map(sum, parts), given, strict=True))
    n, rules, checked = round(given[0].baskets / given[0].support) if given else 0, list[Rule](), 0
    try:
        for bits, (_, support, count) in zip(parts, given, strict=True):
            # Moving an item to the consequents never raises the confidence, so only those that pass are extended.
            whole, waiting = sum(bits), [(bit, at) for at, bit in enumerate(bits)]
            for right, last in waiting:
                if right != whole and count / (left := known[whole - right]).baskets >= min_confidence:
                    lift = count * n / (left.baskets * known[right].baskets)
                    if lift >= min_lift:
                        rules.append(Rule(left.items, known[right].items, support, count / left.baskets, lift))
                    waiting += [(right + bits[at], at) for at in range(last + 1, len(bits))]
            if len(rules) > checked + CHECKED_RULES:
                checked = len(rules)
                resources.check_room(RULE_BYTES * checked, f"the first {checked:,} rules", "Raise min_confidence")
    except KeyError:
        raise ValueError("itemsets lacks a subset of one of its own: pass all that gpukm.apriori returns") from None
    return sorted(rules, key=lambda rule: (-rule.lift, -rule.support, -rule.confidence))

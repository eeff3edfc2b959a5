"""What is bought together. The baskets are generated."""

import random

import gpukm

random.seed(0)
meals = [["pasta", "tomatoes", "basil"], ["bread", "butter"], ["tea", "milk", "biscuits"], ["rice", "beans"]]
shelf = [item for meal in meals for item in meal] + ["apples", "soap", "eggs", "salt", "coffee", "onions"]
baskets = [
    [item for item in random.choice(meals) if random.random() < 0.9] + random.sample(shelf, 2) for _ in range(50_000)
]

itemsets = gpukm.apriori(baskets, min_support=0.05)
for rule in gpukm.association_rules(itemsets, min_confidence=0.7)[:8]:
    left, right = (" and ".join(sorted(side)) for side in (rule.antecedents, rule.consequents))
    print(f"{left} -> {right}: confidence {rule.confidence:.0%}, lift {rule.lift:.1f}")

"""Card payments that fit no usual pattern. They are generated, and the last 10 are planted frauds."""

import numpy as np

import gpukm

rng = np.random.default_rng(0)
habits = np.array([[4, 1, 8], [60, 3, 18], [900, 40, 12]])  # Amount, kilometres from home, and hour.
usual = habits[rng.choice(3, 100_000, p=[0.6, 0.35, 0.05])] * rng.lognormal(0, [0.3, 0.3, 0.06], (100_000, 3))
payments = np.vstack([usual, [2500, 3000, 3] * rng.lognormal(0, 0.2, (10, 3))])

scores = gpukm.KMeans(6, scale="auto", random_state=0).fit(payments).anomaly_scores(payments)
suspects = np.argsort(-scores)[:10]
for row in suspects:
    print("Score {:5.1f}: {:7,.0f} spent {:6,.0f} km away at hour {:.0f}".format(scores[row], *payments[row]))
print(f"{(suspects >= len(usual)).sum()} of the top 10 are frauds")

"""A table as people really keep one, with four planted segments."""

import numpy as np
import pandas as pd


def table(n=400, seed=0):
    """It, and each row's segment."""
    rng = np.random.default_rng(seed)
    segments = rng.integers(4, size=n)
    frame = pd.DataFrame(
        {
            "customer_id": [f"{number:06}" for number in rng.permutation(10 * n)[:n]],
            "name": rng.choice(["Zoë", "Li, Wei", 'The "Shop"', "Ana"], n),
            "postcode": rng.integers(10_000, 99_999, n),
            "age": (np.array([26, 26, 58, 58])[segments] + 4 * rng.standard_normal(n)).round().astype(int),
            "income": (np.array([2e4, 15e4, 2e4, 15e4])[segments] * rng.lognormal(0, 0.3, n)).round(2),
            "visits": rng.normal(np.array([3, 5, 4, 8])[segments], 0.8).round(1),
        }
    )
    frame.loc[7, "age"] = 999
    return frame, segments

"""A few leading eigenvectors from few products, by block Krylov iteration (C. Musco and C. Musco, 2015)."""

from collections.abc import Callable

import numpy as np

from gpukm.sources import Array

SPARE_COLUMNS, MOST_PASSES, SETTLED = 10, 6, 1e-5
"""It ends sooner if a product adds less than this share to every wanted eigenvalue."""


def leading(times: Callable[[Array], Array], d: int, count: int, seed: int) -> tuple[Array, Array]:
    """The values, largest first, and the vectors as rows, of a positive semi-definite matrix that `times` applies."""
    width = min(d, count + SPARE_COLUMNS)
    fresh, basis, images = np.random.default_rng(seed).standard_normal((d, width)), np.empty((d, 0)), np.empty((d, 0))
    before = np.zeros(count)
    for _ in range(min(MOST_PASSES, -(-d // width))):
        for _ in range(2):
            fresh = np.linalg.qr(fresh[:, : d - basis.shape[1]] - basis @ (basis.T @ fresh[:, : d - basis.shape[1]]))[0]
        basis, fresh = np.hstack([basis, fresh]), times(fresh)
        images = np.hstack([images, fresh])
        squares, turns = (found[..., : -count - 1 : -1] for found in np.linalg.eigh(basis.T @ images))
        if (squares - before <= SETTLED * squares + 1e-15 * squares[0]).all():
            break
        before = squares
    return squares, (basis @ turns).T

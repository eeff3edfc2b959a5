"""Twenty updates from the same centres on resident float32 rows, beside the peers. The headline ones come first."""

import numpy as np
import peers
import pytest
import shapes

import gpukm

CASES = [
    pytest.param(shape, kind, name, id=f"{shape[0]}x{shape[1]}-{kind}-{name}")
    for contenders in (peers.HEADLINE, peers.OTHERS)
    for shape in shapes.SHAPES
    for kind in shapes.KINDS
    for name in contenders
]


def exact_model(centres):
    model = gpukm.KMeans(len(centres), backend="cuda")
    model.cluster_centers_ = peers.to_host(centres).astype(np.float32)
    return model


@pytest.mark.parametrize(("shape", "kind", "name"), CASES)
def test_updates(benchmark, shape, kind, name):
    if shapes.out_of_time():
        pytest.skip("out of time")
    job = shapes.job(shape, kind)
    try:
        run = {**peers.HEADLINE, **peers.OTHERS}[name](job)
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")

    labels, centres, _ = run(1)  # This also compiles.
    exact = exact_model(centres if name in peers.ASSIGN_AGAIN else job.centres).predict(job.resident).get()
    wrong = int(np.count_nonzero(peers.to_host(labels) != exact))
    _, centres, updates = benchmark.pedantic(run, (shapes.UPDATES,), rounds=1 if name == "plain CuPy" else 5)
    sse = -exact_model(centres).score(job.resident)
    benchmark.extra_info.update(job=job.name, contender=name, sse=sse, updates=updates, wrong_labels=wrong)
    shapes.record("peers", seconds=benchmark.stats["median"], **benchmark.extra_info)

    if name == "gpukm":  # Parity at full size, where races between blocks would show.
        updates = shapes.UPDATES if np.prod(shape) < 2e11 else 2
        (labels, centres, _), expected = run(updates), shapes.fit(job, updates, "cpu")
        assert np.array_equal(peers.to_host(labels), expected.labels_)
        np.testing.assert_array_equal(peers.to_host(centres), expected.cluster_centers_)

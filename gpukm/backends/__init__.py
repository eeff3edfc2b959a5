"""The backends, and the choice among them."""

from gpukm.backends.seam import Backend

NO_CUDA = "this version of gpukm has no CUDA backend"


def select(name: str) -> Backend:
    """The backend that a `backend=` argument asks for."""
    if name == "cuda":
        raise ValueError(f"backend='cuda' is not usable: {NO_CUDA}. Use backend='cpu' or 'auto'")
    from gpukm.backends.cpu import CpuBackend

    return CpuBackend()

"""Settings for the whole process."""

from threadpoolctl import threadpool_limits

from scphemd._core.common import blocks
from scphemd._utils import check_count

__all__ = ["set_threads"]


def set_threads(n_threads: int) -> None:
    """Set the number of threads of every tool, Harmony and the linear algebra included. Results do not depend on it.

    Until it is called, tools use all cores that the process may, or `NUMBA_NUM_THREADS` of them. The limit on NumPy,
    SciPy and scikit-learn holds for your own calls too.

    Examples
    --------
    >>> import scphemd as ph
    >>> ph.settings.set_threads(2)
    """
    import sklearn  # noqa: F401  Only libraries that are loaded can be limited.

    check_count("n_threads", n_threads)
    blocks.n_threads = int(n_threads)
    threadpool_limits(blocks.n_threads)

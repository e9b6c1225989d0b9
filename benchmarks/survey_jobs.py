"""A job for every command, method, kind of tensor and awkward shape, each with a yardstick.

A job is built at three sizes. Its yardstick is a peer with its own default tolerance, which returns
its relative error where that can be compared, or else a floor: the arithmetic that the job needs.
"""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import pyttb
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from sklearn.decomposition import FastICA
from sklearn.utils.extmath import randomized_svd
from tensorly.decomposition import non_negative_parafac_hals, parafac, tucker

import sopd_cli
from benchmarks import mixtures

type Shape = tuple[int, ...]
SEED, NOISE = 2718, 0.1
PEER_SWEEPS = 50


class Job(NamedTuple):
    words: str  # the command, with {array} and {result} for its input files
    call: Callable[[], Any]
    against: str
    yardstick: Callable[[], float | None]
    array: Any = None
    result: Any = None


def planted(spec: str, shape: Shape, rank: int, noise: float = NOISE) -> tuple[np.ndarray, Any]:
    return sopd_cli.generate(spec, shape, rank, noise=noise, weights="positive", seed=SEED)


def gaussian(*shape: int) -> np.ndarray:
    return np.random.default_rng(SEED).standard_normal(shape)


def fitting(command: str, array: Any, against: str, yardstick: Callable, **options: Any) -> Job:
    words = "".join(f" --{name.replace('_', '-')} {value}" for name, value in options.items())
    call = partial(getattr(sopd_cli, command), array, **options)
    return Job(f"{command} {{array}}{words}", call, against, yardstick, array)


def passes(tensor: np.ndarray, rank: int, count: int) -> tuple[str, Callable[[], None]]:
    matrix = tensor.reshape(-1, tensor.shape[-1])
    block = gaussian(matrix.shape[1], rank)

    def run() -> None:
        for _ in range(count):
            matrix @ block

    return f"floor: {count} passes", run


def unscored(run: Callable[[], Any]) -> Callable[[], None]:
    """A peer whose error isn't comparable with ours."""

    def yardstick() -> None:
        run()

    return yardstick


def pyttb_als(tensor: Any, rank: int, **options: Any) -> Callable[[], float]:
    if isinstance(tensor, coo_array):
        own = pyttb.sptensor(np.transpose(tensor.coords), tensor.data[:, None], tensor.shape)
    else:
        own = pyttb.tensor(np.asfortranarray(tensor, float), copy=False)
    random = np.random.default_rng(SEED + 1)
    start = pyttb.ktensor([random.standard_normal((size, rank)) for size in tensor.shape])
    options = {"maxiters": PEER_SWEEPS, "printitn": 0} | options
    return lambda: 1 - pyttb.cp_als(own, rank, init=start, **options)[2]["fit"]


def tensorly(method: Callable, tensor: np.ndarray, rank: Any, **options: Any) -> Callable:
    options |= {"init": "random", "random_state": 0, "return_errors": True}
    return lambda: float(method(tensor, rank, n_iter_max=PEER_SWEEPS, **options)[1][-1])


def cp(shape: Shape, spec: str = "ijk", rank: int = 8, true: int | None = None, **options) -> Job:
    """A `true` rank of 0 is pure noise."""
    tensor = gaussian(*shape) if true == 0 else planted(spec, shape, true or rank)[0]
    tensor = np.asarray(tensor, options.pop("dtype", float), options.pop("order", "C"))
    return fitting("decompose", tensor, "pyttb", pyttb_als(tensor, rank), rank=rank, **options)


def high_rank(shape: Shape) -> Job:
    return cp(shape, "iik", min(shape[0], 500))


def matrix(shape: Shape, true: int) -> Job:
    array = planted("ij", shape, true)[0] if true else gaussian(*shape)

    def svd() -> float:
        values = randomized_svd(array, 8, random_state=0)[1]
        return float(np.sqrt(1 - values @ values / np.vdot(array, array)))

    return fitting("decompose", array, "scikit-learn", svd, rank=8)


def method(shape: Shape, name: str) -> Job:
    tensor = planted("iik", shape, 8)[0]
    sweeps = pyttb_als(tensor, 8, maxiters=10, stoptol=0)
    options = {"rank": 8, "method": name, "init": "random", "tol": 0, "max_iterations": 10}
    return fitting("decompose", tensor, "pyttb, 10 sweeps", unscored(sweeps), **options)


def rank_choice(shape: Shape) -> Job:
    tensor = planted("ijk", shape, 5)[0]
    fits = [pyttb_als(tensor, rank) for rank in range(1, 7)]
    peer = unscored(lambda: [fit() for fit in fits])
    return fitting("decompose", tensor, "pyttb, ranks 1 to 6", peer, rank="auto")


def gaps(shape: Shape, mean: float = 0.0) -> Job:
    """`mean` is in standard deviations, and adds a component."""
    tensor = planted("ijk", shape, 7 if mean else 8)[0]
    tensor += mean * tensor.std()
    mask = np.random.default_rng(SEED).random(shape) < 0.7
    peer = tensorly(parafac, tensor * mask, 8, mask=mask)
    return fitting("decompose", np.where(mask, tensor, np.nan), "TensorLy", unscored(peer), rank=8)


def nonnegative(shape: Shape) -> Job:
    random = np.random.default_rng(SEED)
    factors = [random.random((size, 8)) ** 3 for size in shape]
    tensor = np.einsum("ir,jr,kr->ijk", *factors, optimize=True).copy()
    tensor += NOISE * tensor.std() * random.standard_normal(shape)
    peer = tensorly(non_negative_parafac_hals, tensor, 8)
    return fitting("decompose", tensor, "TensorLy", peer, rank=8, nonnegative="ijk")


def orthogonal(shape: Shape) -> Job:
    axes = np.linalg.qr(gaussian(shape[0], 8))[0]
    tensor = (axes[:, None] * axes) @ gaussian(8, shape[2])
    noise = NOISE / 2**0.5 * tensor.std() * gaussian(*shape)
    tensor += noise + noise.swapaxes(0, 1)
    return fitting("decompose", tensor, "pyttb", pyttb_als(tensor, 8), rank=8, orthogonal="i")


def sparse(shape: Shape) -> Job:
    """Eight blocks, each of 1 % of every mode, among as many weak stray entries."""
    random, sides = np.random.default_rng(SEED), [size // 100 for size in shape]
    places, values = [], []
    for _ in range(8):
        own = [random.choice(size, side, False) for size, side in zip(shape, sides, strict=True)]
        places.append(np.reshape(np.meshgrid(*own, indexing="ij"), (3, -1)))
        values.append(np.einsum("i,j,k->ijk", *(0.5 + random.random(n) for n in sides)).ravel())
    strays = sum(map(len, values))
    places += [random.integers(shape, size=(strays, 3)).T, np.array(shape)[:, None] - 1]
    values.append(NOISE * random.standard_normal(strays + 1))
    tensor = coo_array((np.concatenate(values), tuple(np.hstack(places))), shape)
    tensor.sum_duplicates()
    return fitting("decompose", tensor, "pyttb", pyttb_als(tensor, 8), rank=8)


def tucker_fit(shape: Shape, spec: str = "ijk", **options: Any) -> Job:
    tensor, ranks = planted(spec, shape, 4)[0], tuple(min(size, 4) for size in shape)
    job = fitting("tucker", tensor, "TensorLy", tensorly(tucker, tensor, ranks), **options)
    words = f"{job.words} --rank {','.join(map(str, ranks))}"
    return job._replace(words=words, call=partial(job.call, rank=ranks))


def tucker_gaps(shape: Shape) -> Job:
    tensor = planted("ijk", shape, 4)[0]
    mask = np.random.default_rng(SEED).random(shape) < 0.7
    peer = unscored(tensorly(tucker, tensor * mask, (4, 4, 4), mask=mask))
    return fitting("tucker", np.where(mask, tensor, np.nan), "TensorLy", peer, rank=4)


def indscal(shape: Shape) -> Job:
    """Distances between points in five dimensions, which each subject weighs."""
    random, (size, _, subjects) = np.random.default_rng(SEED), shape
    points, weights = random.standard_normal((size, 5)), random.random((5, subjects))
    distances = np.sqrt((points[:, None] - points) ** 2 @ weights)
    noise = 0.02 * random.standard_normal(shape)
    distances *= 1 + noise + noise.swapaxes(0, 1)
    fit = pyttb_als(distances**2, 5)
    return fitting("indscal", distances, "pyttb", unscored(fit), rank=5)


def dedicom(shape: Shape) -> Job:
    random, (size, _, slices) = np.random.default_rng(SEED), shape
    scaled = random.standard_normal((size, 5)) * random.uniform(0.3, 1.7, (slices, 1, 5))
    tensor = (scaled @ random.standard_normal((5, 5)) @ scaled.mT).transpose(1, 2, 0).copy()
    tensor += NOISE * tensor.std() * random.standard_normal(shape)
    return fitting("dedicom", tensor, *passes(tensor, 5, 10), rank=5)


def project(shape: Shape) -> Job:
    tensor, truth = planted("ijk", shape, 8)
    call = partial(sopd_cli.project, truth, tensor, free="k")
    return Job("project {result} {array} --free k", call, *passes(tensor, 8, 2), tensor, truth)


def recording(shape: Shape) -> np.ndarray:
    length, channels = shape
    mixing = gaussian(channels, channels)
    return mixtures.planted(mixing, length, np.random.default_rng(SEED))[0]


def separate(shape: Shape) -> Job:
    signals, ica = recording(shape), FastICA(whiten_solver="eigh", random_state=0)
    return fitting("separate", signals, "FastICA", unscored(partial(ica.fit_transform, signals)))


def cumulant(shape: Shape) -> Job:
    signals, (first, second) = recording(shape), np.triu_indices(shape[1])

    def moments() -> None:
        for part in np.array_split(signals, len(signals) // 1000):
            pairs = part.T[first] * part.T[second]
            pairs @ pairs.T

    return fitting("cumulant", signals, "floor: the moments", moments)


def rebuilding(truth: Any) -> Callable[[], None]:
    def run() -> None:
        first, second, third = truth.factors.values()
        (first[:, None] * second).reshape(-1, truth.rank) @ third.T

    return run


def generate(shape: Shape) -> Job:
    rebuild = rebuilding(planted("ijk", shape, 8, 0)[1])

    def floor() -> None:
        rebuild()
        gaussian(*shape)

    words = f"generate -s ijk --shape {','.join(map(str, shape))} -r 8 --noise {NOISE}"
    return Job(words, partial(planted, "ijk", shape, 8), "floor: a product, the draws", floor)


def export(shape: Shape) -> Job:
    truth = planted("ijk", shape, 8, 0)[1]
    floor = rebuilding(truth)
    return Job("export {result} tensor", truth.to_tensor, "floor: a product", floor, result=truth)


def inspect(shape: Shape) -> Job:
    tensor, truth = planted("ijk", shape, 8)
    call = partial(sopd_cli.diagnose, truth, tensor)
    return Job("inspect {result} --tensor {array}", call, *passes(tensor, 8, 5), tensor, truth)


def compare(shape: Shape) -> Job:
    truth = planted("ijk", shape, 50, 0)[1]

    def match() -> None:
        cosines = np.prod([factor.T @ factor for factor in truth.factors.values()], axis=0)
        linear_sum_assignment(np.abs(cosines), maximize=True)

    call = partial(sopd_cli.compare, truth, truth)
    return Job("compare {result} {result}", call, "floor: the cosines", match, result=truth)


def plot(shape: Shape) -> Job:
    result = sopd_cli.decompose(planted("ijk", shape, 4)[0], rank=4)

    def lines() -> None:
        figure = Figure()
        for axes, factor in zip(figure.subplots(3), result.factors.values(), strict=True):
            axes.plot(factor)
        figure.savefig(BytesIO())

    def draw() -> None:
        sopd_cli.plot(result).savefig(BytesIO())

    return Job("plot {result}", draw, "floor: lines in Matplotlib", lines, result=result)


CUBES = ((23, 26, 29), (131, 143, 157), (283, 308, 337))
STACKS = ((23, 23, 37), (127, 127, 181), (274, 274, 390))
MODEST = ((17, 19, 21), (61, 67, 73), (131, 144, 158))
LONG = ((300, 7, 9), (50_000, 7, 9), (500_000, 7, 9))
FLAT = ((70, 70, 3), (632, 632, 3), (2000, 2000, 3))
SIXTH = ((5, 5, 5, 6, 6, 6), (11, 11, 11, 12, 12, 12), (16, 16, 17, 17, 17, 18))
MATRICES = ((120, 150), (900, 1100), (2850, 3480))
RECORDINGS = ((2000, 12), (100_000, 12), (1_000_000, 12))
METHODS = ("pcls", "pcls-power", "als", "lbfgs", "ncg", "gauss-newton")


def rolled(shapes: tuple[Shape, ...], places: int) -> tuple[Shape, ...]:
    return tuple(shape[-places:] + shape[:-places] for shape in shapes)


JOBS: dict[str, tuple[Callable[[Shape], Job], tuple[Shape, ...]]] = {
    "decompose": (cp, CUBES),
    "iik": (partial(cp, spec="iik"), STACKS),
    "long first mode": (partial(cp, rank=5), LONG),
    "long middle mode": (partial(cp, rank=5), rolled(LONG, 1)),
    "long last mode": (partial(cp, rank=5), rolled(LONG, 2)),
    "three slices": (partial(cp, spec="iik"), FLAT),
    "order 6": (partial(cp, spec="ijklmn", rank=4), SIXTH),
    "rank 1": (partial(cp, rank=1), CUBES),
    "ranks 30, 160 and 500": (high_rank, ((30, 30, 12), (160, 160, 12), (510, 510, 12))),
    "Fortran order": (partial(cp, order="F"), CUBES),
    "float32": (partial(cp, dtype=np.float32), CUBES),
    "matrix": (partial(matrix, true=8), MATRICES),
    "matrix of noise": (partial(matrix, true=0), MATRICES),
    "pure noise, rank 4": (partial(cp, rank=4, true=0), MODEST),
    "rank 12 for a true 4": (partial(cp, rank=12, true=4), MODEST),
    "the same, --starts 1": (partial(cp, rank=12, true=4, starts=1), MODEST),
    "rank 4 for a true 16": (partial(cp, rank=4, true=16), MODEST),
    "--rank auto": (rank_choice, MODEST),
    "30 % gaps": (gaps, MODEST),
    "30 % gaps, large mean": (partial(gaps, mean=10), MODEST),
    "sparse": (sparse, ((200, 300, 400), (1300, 1400, 1500), (2800, 3000, 3300))),
    "--nonnegative": (nonnegative, MODEST),
    "--orthogonal": (orthogonal, STACKS),
    **{f"-m {name}, 10 iterations": (partial(method, name=name), STACKS) for name in METHODS},
    "tucker": (tucker_fit, CUBES),
    **{
        f"tucker -m {name}": (partial(tucker_fit, method=name), CUBES)
        for name in ("hosvd", "hooi", "newton")
    },
    "tucker, long middle mode": (tucker_fit, rolled(LONG, 1)),
    "tucker, three slices": (tucker_fit, FLAT),
    "tucker, order 6": (partial(tucker_fit, spec="ijklmn"), SIXTH),
    "tucker, 30 % gaps": (tucker_gaps, MODEST),
    "indscal": (indscal, STACKS),
    "dedicom": (dedicom, STACKS),
    "project": (project, CUBES),
    "separate": (separate, RECORDINGS),
    "cumulant": (cumulant, RECORDINGS),
    "generate": (generate, CUBES),
    "export": (export, CUBES),
    "inspect": (inspect, CUBES),
    "compare": (compare, ((100, 7, 9), (10_000, 7, 9), (100_000, 7, 9))),
    "plot": (plot, ((30, 7, 9), (10_000, 7, 9), (100_000, 7, 9))),
}

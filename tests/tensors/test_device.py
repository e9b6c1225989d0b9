"""The card's code on a stand-in with CuPy's rules, and on a real card where there is one."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.mixins import NDArrayOperatorsMixin

import sopd_cli
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.errors import SopdError, UsageError
from sopd_cli.tensors import device
from sopd_cli.tensors.blocked import BlockedTensor
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.device import Card, DeviceTensor, find_card
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site


def apply(function, *arguments, **options):
    def unwrap(item):
        if isinstance(item, Remote):
            return item.held
        assert not isinstance(item, np.ndarray), "an array in main memory met one on the card"
        return type(item)(map(unwrap, item)) if type(item) in (list, tuple) else item

    def wrap(item):
        if isinstance(item, np.ndarray | np.generic):
            return Remote(np.asarray(item))
        return tuple(map(wrap, item)) if isinstance(item, tuple) else item

    assert function not in (np.vecdot, np.matvec), "CuPy lacks it"
    return wrap(function(*unwrap(arguments), **{k: unwrap(v) for k, v in options.items()}))


class Remote(NDArrayOperatorsMixin):
    """Like CuPy's arrays, it never mixes with NumPy's and never turns into one unasked."""

    def __init__(self, held):
        self.held = held

    def __array__(self, *arguments, **options):
        raise TypeError("implicit conversion to a NumPy array")

    def __array_namespace__(self):
        return REMOTE

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return apply(
            getattr(ufunc, method) if method != "__call__" else ufunc, *arguments, **options
        )

    def __array_function__(self, function, types, arguments, options):
        return apply(function, *arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(found := getattr(self.held, name)):
            return lambda *arguments, **options: apply(found, *arguments, **options)
        return apply(lambda: found)


for special in ("getitem", "setitem", "len", "bool", "float", "int"):
    method = getattr(np.ndarray, f"__{special}__")
    setattr(Remote, f"__{special}__", lambda *arguments, method=method: apply(method, *arguments))


class RemoteNamespace:
    def asarray(self, array):
        return Remote(np.array(array))

    def __getattr__(self, name):
        return lambda *arguments, **options: apply(getattr(np, name), *arguments, **options)


REMOTE = RemoteNamespace()


class RemoteCard(Card):
    def get(self, array):
        return array.held.copy()


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    try:
        card = find_card() if request.param == "cuda" else RemoteCard(REMOTE, "stand-in", 10**9)
    except UsageError as error:
        pytest.skip(str(error))
    monkeypatch.setattr(device, "open_card", lambda: nullcontext(card))
    return card


def on(card, entries):
    return open_tensor(Data(entries, site=Site(card=card)))


def agree(fit, tensor, card, **options):
    here, there = (fit(tensor, device=name, **options) for name in ("cpu", "cuda"))
    assert there.details["device"] == card.name and "device" not in here.details
    assert there.status == here.status
    assert there.relative_error == pytest.approx(here.relative_error, rel=1e-8, abs=1e-12)
    assert all(type(rows) is np.ndarray and rows.dtype == float for rows in there.factors.values())
    return here, there


@pytest.mark.parametrize("layout", ["C", "F", "float32", "strided", "scaled"])
@pytest.mark.parametrize("free_bytes", [10**9, 0])
def test_every_pass_matches_whether_or_not_the_card_holds_the_tensor(
    card, monkeypatch, same_passes, layout, free_bytes
):
    monkeypatch.setattr("sopd_cli.tensors.stored.GRAIN_BYTES", 4000)
    monkeypatch.setattr("sopd_cli.tensors.blocked.BLOCK_ENTRIES", 1000)
    monkeypatch.setattr("sopd_cli.tensors.dense.TALL_ABOVE", 0 if layout == "C" else 10**6)
    monkeypatch.setattr(device.CardDense, "tile_entries", 1500)
    entries = np.random.default_rng(0).integers(-9, 9, (11, 7, 11, 5)).astype(float)
    given = {
        "C": entries,
        "F": np.asfortranarray(entries),
        "float32": entries.astype(">f4"),
        "strided": entries.repeat(2, axis=1)[:, ::2],
        "scaled": entries * 2.0**600,
    }[layout]
    card.free_bytes = free_bytes
    tensor, expected = on(card, given), open_tensor(Data(given))
    assert isinstance(tensor, DeviceTensor if free_bytes else BlockedTensor)
    assert tensor.units == expected.units
    same_passes(tensor, expected, few=not free_bytes)
    symmetry = parse_symmetry("ijik")
    same_passes(tensor.symmetrized(symmetry), expected.symmetrized(symmetry), few=True)


@pytest.mark.parametrize(
    ("spec", "shape", "rank", "options"),
    [
        ("iik", (120, 120, 100), 6, {}),
        ("kii", (6, 90, 90), 4, {"ridge": 0.01}),
        ("ijk", (30, 20, 25), 3, {"method": "als"}),
        ("iik", (20, 20, 25), 3, {"method": "lbfgs", "starts": 3}),
        ("iik", (20, 20, 25), 3, {"orthogonal": "i"}),
        ("iik", (20, 20, 25), 3, {"nonnegative": "k"}),
        ("iiii", (10,) * 4, 25, {}),
        ("iik", (12, 12, 40), 20, {}),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_cp_agrees_with_the_cpu(card, monkeypatch, spec, shape, rank, options, noise):
    monkeypatch.setattr("sopd_cli.objectives.on_card.LEAST_RANK", 4)
    tensor = sopd_cli.generate(spec, shape, rank, noise=noise)[0]
    _, there = agree(sopd_cli.decompose, tensor, card, rank=rank, tol=1e-11, **options)
    error = np.linalg.norm(tensor - there.to_tensor()) / np.linalg.norm(tensor)
    assert there.relative_error == pytest.approx(error, rel=1e-8, abs=1e-13)


@pytest.mark.parametrize("free_bytes", [10**9, 0])
@pytest.mark.parametrize("command", ["decompose a.npy -r 5", "tucker a.npy -r 5,5,4"])
def test_commands_agree_with_the_cpu(card, sopd, command, free_bytes):
    np.save("a.npy", np.asfortranarray(sopd_cli.generate("iik", (70, 70, 60), 5, noise=0.1)[0]))
    card.free_bytes = free_bytes
    (here,), (there,) = (
        sopd(f"{command} --device {on} -o {on}.h5").lines for on in ("cpu", "cuda")
    )
    assert there["device"] == card.name and (there["passes"] == 1) == bool(free_bytes)
    assert there["relative_error"] == pytest.approx(here["relative_error"], rel=1e-8)
    assert sopd_cli.load("cpu.h5").source_digest == sopd_cli.load("cuda.h5").source_digest


@pytest.mark.parametrize("free_bytes", [10**9, 0])
def test_dedicom_and_projection_agree_with_the_cpu(card, sopd, free_bytes):
    random, card.free_bytes = np.random.default_rng(0), free_bytes
    scaled = random.standard_normal((30, 2, 1)) * random.uniform(1, 2, (2, 8))
    tensor = np.einsum("irk,rs,jsk->ijk", scaled, [[1, 2], [-1, 1]], scaled)
    np.save("a.npy", tensor + 0.1 * random.standard_normal(tensor.shape))
    for command in ("dedicom a.npy -r 2 --tol 1e-12 -o 1", "project 1cpu.h5 a.npy --free k -o 2"):
        (here,), (there,) = (
            sopd(f"{command}{on}.h5 --device {on}").lines for on in ("cpu", "cuda")
        )
        assert there["relative_error"] == pytest.approx(here["relative_error"], rel=1e-8)


@pytest.mark.parametrize(("channels", "free_bytes"), [(4, 10**9), (18, 10**9), (18, 0)])
def test_separation_agrees_with_the_cpu(card, channels, free_bytes):
    random, card.free_bytes = np.random.default_rng(0), free_bytes
    signals = random.laplace(size=(6000, channels)) @ random.standard_normal((channels,) * 2)
    here, there = agree(sopd_cli.separate, signals, card, tol=1e-15)
    np.testing.assert_allclose(there.arrays["mixing"], here.arrays["mixing"], atol=1e-5)


def test_what_the_card_cannot_do_is_refused(card, sopd):
    tensor = np.ones((4, 4, 4))
    np.save("a.npy", tensor)
    for command in ("decompose --each", "decompose --ignore-diagonal", "indscal"):
        run = sopd(f"{command} a.npy -r 1 --device cuda")
        assert run.exit_code == 2 and "--device" in run.stderr
    with pytest.raises(SopdError, match="drop --device cuda"):
        sopd_cli.decompose(tensor, rank=1, observed=tensor > 0, device="cuda")
    tensor[1, 2, 3] = np.nan
    with pytest.raises(SopdError, match=r"\(1, 2, 3\) is missing.*drop --device cuda"):
        sopd_cli.decompose(tensor, rank=1, device="cuda")


def test_without_cupy_or_a_card_nothing_falls_back(sopd, monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    np.save("a.npy", np.ones((4, 4, 4)))
    cuda = SimpleNamespace(Device=no_driver, runtime=SimpleNamespace(getDeviceProperties=None))
    for cupy, remedy in (
        (None, "pip install cupy-cuda13x"),
        (SimpleNamespace(cuda=cuda), "driver"),
    ):
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        run = sopd("decompose a.npy -r 1 --device cuda")
        assert run.exit_code == 2 and remedy in run.stderr

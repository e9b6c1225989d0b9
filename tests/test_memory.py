"""The copies that models and readers spare, and the checks that keep a job within its limit."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import nnls

import sopd_cli
from sopd_cli import MemoryShortage, SopdError, machine
from sopd_cli.algebra import pivoting
from sopd_cli.algebra.symmetry import parse_symmetry
from sopd_cli.analysis.residuals import core_consistency
from sopd_cli.files.reading import describe_header, read
from sopd_cli.files.sources import ReadOptions
from sopd_cli.models import each
from sopd_cli.models.cp import room
from sopd_cli.models.cp.settings import CpSettings
from sopd_cli.models.dedicom.starts import actor_space
from sopd_cli.models.gaps import commonest_symmetry
from sopd_cli.models.settings import Resources
from sopd_cli.models.tucker import doubt
from sopd_cli.objectives.tucker import TuckerObjective
from sopd_cli.solvers.runner import Runner
from sopd_cli.tensors.data import Data
from sopd_cli.tensors.opening import open_tensor
from sopd_cli.tensors.site import Site
from sopd_cli.tensors.sparse_bases import sample_bases
from tests.tensors.test_budget import peak_of


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def with_gaps(array):
    return np.where(np.random.default_rng(1).random(array.shape) < 0.2, np.nan, array)


def test_a_refusal_names_a_limit_that_passes_its_check():
    with pytest.raises(MemoryShortage, match="raise --max-memory to 177MB or more"):
        machine.require_memory(96_320_000, "this", 150_000_000)
    machine.require_memory(96_320_000, "this", 177_000_000)


def test_tucker_with_a_long_mode_makes_no_copy_of_the_tensor():
    array = noise(10_000, 8, 8)
    assert peak_of(lambda: sopd_cli.tucker(array, rank=2, max_iterations=3)) < array.nbytes


def test_the_hosvd_of_a_long_mode_keeps_faint_components():
    factors = [np.linalg.qr(noise(size, 3))[0] for size in (20_000, 3, 9)]
    array = np.einsum("ir,jr,kr,r->ijk", *factors, [1, 1e-3, 1e-6], order="C")
    assert sopd_cli.tucker(array, rank=3, method="hosvd").relative_error < 1e-13


@pytest.mark.parametrize("shape", [(5000, 9, 9), (4, 5000, 25)])
def test_a_long_modes_strongest_rival_is_the_same_by_tiles(shape, monkeypatch):
    letter = "ijk"[shape.index(5000)]
    tensor = open_tensor(Data(noise(*shape)))
    objective = TuckerObjective(tensor, parse_symmetry("ijk"), dict.fromkeys("ijk", 2))
    rows = np.linalg.qr(noise(1, 5000, 2))[0].mT
    by_tiles = doubt._strongest_left_out(objective, letter, rows)
    monkeypatch.setattr(doubt, "LONG_MODE", 5000)
    assert by_tiles == pytest.approx(doubt._strongest_left_out(objective, letter, rows))


@pytest.mark.parametrize("options", [{"rank": 2}, {"target_error": 0.9}])
def test_tucker_counts_its_tensor_towards_the_limit(options):
    array = noise(20_000, 8, 8)
    with pytest.raises(MemoryShortage, match=r"a fit at this rank|a core for the error"):
        sopd_cli.tucker(array, max_memory=int(1.2 * array.nbytes), **options)


def test_core_consistency_fills_gaps_within_one_copy():
    array = with_gaps(noise(50, 50, 50))
    result = sopd_cli.decompose(array, rank=2, starts=1, max_iterations=1)
    tensor = open_tensor(Data(array))
    assert peak_of(lambda: core_consistency(result, tensor)) < 1.3 * array.nbytes


def test_a_sparse_archive_is_described_and_refused_without_being_loaded(tmp_path, monkeypatch):
    path = str(tmp_path / "list.npz")
    sparse.save_npz(path, sparse.random_array((90, 80, 7), density=0.1, rng=0))
    monkeypatch.setattr(sparse, "load_npz", None)
    assert describe_header(path).shape == (90, 80, 7)
    with pytest.raises(SopdError, match="reading this sparse array needs"):
        read(path, ReadOptions(max_memory=2 * describe_header(path).nbytes))


def test_the_actors_space_holds_three_projections_at_most():
    tensor, size = open_tensor(Data(sparse.random_array((2000, 2000, 10), density=1e-4, rng=0))), 6
    peak = peak_of(lambda: actor_space(tensor, (0, 1), size, np.random.default_rng(0)))
    assert peak < 4 * (8 * size * 2000 * 10)


def test_sparse_dedicom_counts_its_lists_beside_its_projections():
    array = sparse.random_array((2000, 2000, 10), density=1e-3, rng=0)
    with pytest.raises(MemoryShortage, match="a fit at this rank"):
        sopd_cli.dedicom(array, rank=1, max_memory=7_000_000)


@pytest.fixture
def widths(monkeypatch):
    """The number of starts in each stage, where no race is too slight to be checked."""
    widths, run = [], Runner.run

    def spy(self, method, objective, starts, *given, **named):
        widths.append(len(starts.ids))
        return run(self, method, objective, starts, *given, **named)

    monkeypatch.setattr(Runner, "run", spy)
    monkeypatch.setattr(room, "SLIGHT_RACE", 0)
    return widths


def test_a_race_narrows_where_memory_is_short(widths, monkeypatch):
    array, options = noise(40, 40, 40), {"rank": 4, "starts": 8, "max_iterations": 10}
    usual = sopd_cli.decompose(array, **options)
    assert max(widths) == 8
    widths.clear()
    monkeypatch.setattr(room, "array_room", lambda limit: 0)
    lean = sopd_cli.decompose(array, **options)
    assert max(widths) == 2
    assert len(lean.starts["status"]) == len(usual.starts["status"])


@pytest.mark.parametrize("options", [{"starts": 1}, {"method": "als"}])
def test_a_fit_that_searches_for_nothing_needs_no_room_for_probes(options, monkeypatch):
    monkeypatch.setattr(room, "SLIGHT_BYTES", 0)
    array = with_gaps(noise(2000, 3, 4))
    shared = {"rank": 1, "max_iterations": 1, "max_memory": 7 * array.nbytes}
    sopd_cli.decompose(array, **shared, **options)
    with pytest.raises(MemoryShortage):
        sopd_cli.decompose(array, **shared)


@pytest.mark.parametrize("rank", [7, 13])
def test_a_long_nonnegative_factor_takes_no_matrix_for_each_row(rank, monkeypatch):
    design = noise(1, rank, 30)
    normals, targets = (design @ design.mT)[..., None], noise(1, rank, 2000)
    whole = pivoting.nonnegative_solve(normals, targets)
    monkeypatch.setattr(pivoting, "CHUNK_ENTRIES", 1 << 13)
    assert pivoting.nonnegative_solve(normals, targets) == pytest.approx(whole)
    peak = peak_of(lambda: pivoting.nonnegative_solve(normals, targets))
    assert peak < room.BOUNDED_COPIES * targets.nbytes


def test_many_rows_that_share_a_singular_matrix_reach_their_optimum():
    design, values = np.abs(noise(8, 5)), 1 + noise(5, 2000)
    normal = (design @ design.T)[None, ..., None]
    found = pivoting.nonnegative_solve(normal, (design @ values)[None])
    misfits = np.linalg.norm(design.T @ found[0] - values, axis=0)[:100]
    assert misfits == pytest.approx([nnls(design.T, own)[1] for own in values.T[:100]], abs=1e-6)


def test_a_constrained_race_takes_turns_where_memory_is_short(widths, monkeypatch):
    monkeypatch.setattr(room, "array_room", lambda limit: 0)
    sopd_cli.decompose(noise(9, 8, 7), rank=3, nonnegative="ijk", max_iterations=3)
    assert set(widths) == {1}


def test_the_finished_starts_of_a_race_are_counted():
    options = {"rank": 3, "nonnegative": "ijk", "starts": 30, "max_memory": 200_000_000}
    with pytest.raises(MemoryShortage, match="a fit at rank 3"):
        sopd_cli.decompose(noise(100_000, 2, 3), **options)


def test_sampling_a_long_sparse_mode_keeps_to_the_limit():
    array = sparse.random_array((20_000, 9, 9), density=0.02, rng=0)
    tensor = open_tensor(Data(array, site=Site(16_000_000)))
    held, spare = tensor.budget.held, tensor.budget.spare

    def sample(size):
        sizes = dict.fromkeys("ijk", size)
        sample_bases(tensor, parse_symmetry("ijk"), sizes, np.random.default_rng(0))

    assert peak_of(lambda: sample(5)) < spare
    assert tensor.budget.held == held
    with pytest.raises(MemoryShortage, match="compressing the sparse tensor"):
        sample(30)


def test_a_sparse_tensor_of_low_rank_is_compressed_exactly_in_little_memory():
    array = np.zeros((20_000, 9, 9))
    array[:50, 0, 0], array[50:99, 1, 2] = 1, 1e-5
    tensor = open_tensor(Data(sparse.coo_array(array), site=Site(12_000_000)))
    sizes, random = dict.fromkeys("ijk", 5), np.random.default_rng(0)
    core, bases = sample_bases(tensor, parse_symmetry("ijk"), sizes, random)
    rows = [bases[name][0] for name in "ijk"]
    assert all(own @ own.T == pytest.approx(np.eye(5)) for own in rows)
    assert (
        np.abs(np.einsum("abc,ai,bj,ck->ijk", core[0], *rows, optimize=True) - array).max() < 1e-12
    )


def test_measuring_a_stacks_symmetry_keeps_to_the_limit():
    stack = with_gaps(noise(4, 10, 10, 10))
    settings = CpSettings(rank=1, resources=Resources(stack.nbytes))
    with pytest.raises(MemoryShortage):
        commonest_symmetry(Data(stack), settings)


def test_a_stack_that_runs_short_keeps_its_finished_tensors(monkeypatch):
    monkeypatch.setattr(each, "BLOCK_TENSORS", 2)
    stack = noise(4, 10, 10, 10)
    stack[3] = with_gaps(stack[3])
    options = {"rank": 1, "each": True, "symmetry": "ijk", "starts": 1, "max_iterations": 1}
    with pytest.raises(MemoryShortage) as refusal:
        sopd_cli.decompose(stack, max_memory=5 * stack[0].nbytes, **options)
    assert (refusal.value.partial.status == "interrupted").tolist() == [False, False, True, True]


def test_large_members_go_to_fewer_workers():
    def workers(*shape):
        return each.blocks_side_by_side(Data(np.broadcast_to(0.0, shape)), 1_000_000_000)

    assert (workers(8000, 10, 10, 10), workers(2, 200, 200, 100)) == (3, 1)


def test_a_stack_counts_towards_the_limit_of_its_members():
    stack = with_gaps(noise(4, 10, 10, 10))
    options = {"rank": 1, "each": True, "symmetry": "ijk", "starts": 1, "max_iterations": 1}
    with pytest.raises(SopdError, match="the tensor with its mask needs"):
        sopd_cli.tucker(stack, max_memory=5 * stack[0].nbytes, **options)
    sopd_cli.tucker(stack, max_memory=7 * stack[0].nbytes, **options)


def test_blocks_narrow_where_memory_is_short(monkeypatch):
    widths, fit_block = [], each._Stacker.fit_block
    monkeypatch.setattr(each, "NARROW_BLOCK_ENTRIES", 2 * 27)
    monkeypatch.setattr(
        each._Stacker,
        "fit_block",
        lambda self, own: widths.append(len(own)) or fit_block(self, own),
    )
    stack = noise(5, 3, 3, 3)
    result = sopd_cli.decompose(stack, rank=1, each=True, max_memory=2 * stack.nbytes)
    assert widths == [2, 2, 1]
    usual = sopd_cli.decompose(stack, rank=1, each=True)
    assert result.relative_error == pytest.approx(usual.relative_error)

"""Every fitting command against every kind of data and batch feature, as docs/limits.md lists them.

A cell that says "yes" must reach the planted model, keep its constraints, and report the error that
is recomputed here from the written file with h5py and NumPy alone. Any other must be refused.
"""

import itertools
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest

from sopd_cli.batch import job

RANK, NOISE, POISON = 3, 0.02, 1e3
LIMITS = Path(__file__).parents[1] / "docs" / "limits.md"

# Each row of the table, and the options that ask for it. `Trial` shapes the data to match.
OPTIONS = {
    "NaN gaps": "",
    "--observed": "--observed mask.npy",
    "--unlisted missing": "--unlisted missing",
    "--ignore-diagonal": "--ignore-diagonal",
    "Sparse": "",
    "Fortran order": "",
    "float32": "",
    "--symmetrize": "--symmetrize",
    "--nonnegative": "--nonnegative",
    "--orthogonal": "--orthogonal i",
    "--basis": "--basis k=design.npy",
    "--ridge": "--ridge 1e-4",
    "--each": "--each -j 1",
    "--join": "--join",
    "Rank ranges": "-r 2-4",
    "--init RESULT": "--init start.h5",
    "--starts": "--starts 3",
    "--target-error": "--target-error 0.1",
    "--resume": "",
    "Pipes": "-o -",
    "Streaming": "--max-memory 5MB",
}
COMMANDS = {
    "decompose": f"decompose -s iik -r {RANK}",
    "tucker": f"tucker -s iik -r {RANK}",
    "indscal": f"indscal -r {RANK}",
    "dedicom": f"dedicom -r {RANK}",
    "project": "project model.h5",
    "separate": "separate",
}


def documented_cells():
    section = LIMITS.read_text().split("## Combinations")[1].split("\n\n|")[1].split("\n\n")[0]
    header, _, *rows = (re.findall(r"[^|]+", row.replace("`", "")) for row in section.splitlines())
    return [
        (command.strip(), row[0].strip(), cell.strip())
        for row in rows
        for command, cell in zip(header[1:], row[1:], strict=True)
    ]


def scalar_products(squares):
    centring = np.eye(len(squares)) - 1 / len(squares)
    return -np.einsum("ai,ijk,jb->abk", centring, squares, centring, optimize=True) / 2


def squared_distances(products):
    lengths = np.einsum("iik->ik", products)
    return lengths[:, None] + lengths - 2 * products


def rebuild(arrays, spec):
    def multiply(*parts):
        return np.einsum(*parts, optimize=True)

    factors = [arrays.get(f"factors/{letter}") for letter in spec]
    if "relations" in arrays:
        groups, scales = factors[0], arrays["scales"]
        return multiply("ir,kr,rs,ks,js->ijk", groups, scales, arrays["relations"], scales, groups)
    if "core" in arrays:
        return multiply("rst,ir,js,kt->ijk", arrays["core"], *factors)
    modes = "abcd"[: len(spec)]
    return multiply(f"r,{'r,'.join(modes)}r->{modes}", arrays["weights"], *factors)


class Trial:
    """One command on planted data that has the given features, in the working folder."""

    def __init__(self, sopd, command, features, extra=""):
        self.sopd, self.command, self.has = sopd, command, set(features)
        self.random = np.random.default_rng(0)
        self.words = f"{COMMANDS[command]} {extra}"
        self.piped = None
        self.is_products = "--scalar-products" in extra
        members = [self._plant() for _ in range(2 if "--each" in self.has else 1)]
        self.data = np.stack(members) if "--each" in self.has else members[0]
        if "float32" in self.has:
            self.data = self.data.astype(np.float32)
        self.observed = np.ones(self.data.shape, bool)

    def _plant(self):
        if self.command == "separate":
            samples = 300_000 if "Streaming" in self.has else 2000
            self.mixing = self.random.normal(size=(RANK, RANK))
            return self.random.uniform(-1, 1, (samples, RANK)) @ self.mixing.T
        # Columns on separate rows are at once orthogonal, non-negative and sparse.
        size, slices = (12, 6) if not self.has & {"Sparse", "--unlisted missing"} else (48, 6)
        size, slices = (96, 72) if "Streaming" in self.has else (size, slices)
        support = np.arange(size)[:, None] % (RANK + ("Sparse" in self.has)) == range(RANK)
        space = support * np.random.default_rng(1).uniform(1, 2, (size, RANK))
        scales = self.random.uniform(0.2, 2, (slices, RANK))
        np.save("design.npy", np.column_stack([scales, self.random.normal(size=slices)]))
        tensor = np.einsum("ir,jr,kr->ijk", space, space, scales)
        if self.command == "indscal" and not self.is_products:
            tensor = np.sqrt(squared_distances(tensor).clip(0))
        noise = (
            self.random.normal(size=tensor.shape) * NOISE / (4 if self.command == "indscal" else 1)
        )
        if "--symmetrize" not in self.has:
            noise = (noise + noise.swapaxes(0, 1)) / 2**0.5
        return tensor * (1 + noise)

    def _save(self):
        """Write the input, with nonsense wherever the fit must not look, and return its names."""
        data = self.data.copy()
        for feature, filler in [("NaN gaps", np.nan), ("--observed", POISON)]:
            if feature in self.has:
                hidden = self.random.random(data.shape) < 0.1
                data[hidden], self.observed[hidden] = filler, False
                np.save("mask.npy", ~hidden)
        if "--ignore-diagonal" in self.has and self.command != "separate":
            np.einsum("...iik->...ik", data)[...] = POISON
            np.einsum("...iik->...ik", self.observed)[...] = False
        if self.has & {"Sparse", "--unlisted missing"}:
            listed = data != 0
            if "--unlisted missing" in self.has:
                listed = self.random.random(data.shape) < 0.24
                self.observed &= listed
            listed[(-1,) * data.ndim] = True  # which states the shape
            self.observed[(-1,) * data.ndim] |= data[(-1,) * data.ndim] < POISON
            formats = ["%d"] * data.ndim + ["%.17g"]
            np.savetxt("a.tns", np.column_stack([np.argwhere(listed) + 1, data[listed]]), formats)
            return "a.tns"
        order = "F" if "Fortran order" in self.has else "C"
        if "--join" in self.has:
            names = [f"s{number}.npy" for number in range(data.shape[-1])]
            for name, matrix in zip(names, np.moveaxis(data, -1, 0), strict=True):
                np.save(name, np.asarray(matrix, order=order))
            return " ".join(names)
        np.save("a.npy", np.asarray(data, order=order))
        return "a.npy"

    def _fit_earlier_models(self):
        np.save("earlier.npy", self._plant() if self.command == "project" else self.data)
        if self.command == "project":
            self.sopd(f"{COMMANDS['decompose']} earlier.npy --symmetrize -o model.h5")
        if "--init RESULT" in self.has:
            options = [OPTIONS[name] for name in self.has & {"--each", "--symmetrize"}]
            command = COMMANDS["decompose"] if self.command == "project" else self.words
            self.sopd(f"{command} earlier.npy {' '.join(options)} -o start.h5")

    def prepare(self):
        """Write what the command needs, and return its line."""
        self._fit_earlier_models()
        inputs = self._save()
        options = " ".join(OPTIONS[name] for name in sorted(self.has))
        if self.command == "decompose":
            options = options.replace("--nonnegative", "--nonnegative ik")
        if "Pipes" in self.has:
            inputs, self.piped = "-", Path(inputs.split()[0]).read_bytes()
        words = self.words.replace(f"-r {RANK}", "") if "Rank ranges" in self.has else self.words
        return f"{words} {inputs} -o fit.h5 {options}"

    def run(self, options=""):
        line = f"{self.prepare()} {options}"
        if "--resume" in self.has:
            self._interrupt(line)
            line += " --resume"
        run = self.sopd(line, input=self.piped)
        if run.stdout_bytes.startswith(b"\x89HDF"):
            Path("fit.h5").write_bytes(run.stdout_bytes)
        return run

    def _interrupt(self, line):
        """Stop at the first chance that leaves a model, and keep a copy of it as early.h5."""
        if self.command == "project":  # it is direct, so there is only a result to reuse
            self.sopd(line)
            return
        for chances in range(40):
            answers = itertools.chain([False] * chances, itertools.repeat(True))
            with mock.patch.object(job._Attempt, "should_stop", answers.__next__):
                assert self.sopd(line).exit_code == 75
            if Path("fit.h5.partial").exists():
                break
        shutil.copy("fit.h5.partial", "early.h5")

    def must_work(self):
        run = self.run()
        assert run.exit_code == 0, run.stderr
        self.check(arrays := read("fit.h5"))
        assert np.max(arrays["relative_error"]) <= self.goal
        if Path("early.h5").exists():
            self.check(read("early.h5"))
        if "Streaming" in self.has:
            assert run.lines[0]["passes"]
        if "--starts" in self.has:
            assert arrays["starts/status"].shape[-1] >= 3
        if "--init RESULT" in self.has:
            first, given = arrays["convergence/relative_error"][..., 0], read("start.h5")
            assert first == pytest.approx(given["relative_error"], rel=0.5)

    def members(self, arrays):
        """Each tensor's arrays, data and mask."""
        if "--each" not in self.has:
            return [(arrays, self.data, self.observed)]
        own = [{name: array[n] for name, array in arrays.items()} for n in range(len(self.data))]
        return list(zip(own, self.data, self.observed, strict=True))

    def true_error(self, arrays, data, observed):
        data = data.astype(float)
        model = rebuild(arrays, "iiii" if self.command == "separate" else "iik")
        if self.command == "separate":
            data, observed = white_cumulant(data[observed.all(axis=1)], arrays), ...
        if self.command == "indscal":
            data, model, observed = self._as_products(data, observed, model)
        return np.linalg.norm((data - model)[observed]) / np.linalg.norm(data[observed])

    def _as_products(self, data, observed, model):
        """Pairs are averaged, and subjects get unit norm with the gaps that fit them best."""
        counts = observed + observed.swapaxes(0, 1).astype(int)
        data = (data * observed + (data * observed).swapaxes(0, 1)) / counts.clip(1)
        if self.is_products:
            return data / np.linalg.norm(data, axis=(0, 1)), model, counts > 0
        data, seen = scalar_products(data**2), model.copy()
        centring = np.eye(len(data)) - 1 / len(data)
        for subject, is_gap in enumerate(np.moveaxis(counts == 0, 2, 0)):
            first, second = np.nonzero(np.triu(is_gap, 1))
            free = centring[:, None, first] * centring[:, second]  # what each gap adds
            free = (free + free.swapaxes(0, 1)).reshape(centring.size, -1)
            gram = free.T @ free
            for own in (data[..., subject], seen[..., subject]):
                own -= (free @ np.linalg.solve(gram, own.ravel() @ free)).reshape(own.shape)
        unseen = np.sum((model - seen) ** 2, axis=(0, 1))
        return data * np.sqrt(1 - unseen) / np.linalg.norm(data, axis=(0, 1)), seen, ...

    def check(self, arrays):
        for own, data, observed in self.members(arrays):
            error = self.true_error(own, data, observed)
            assert own["relative_error"] == pytest.approx(error, rel=1e-6)
            if "--nonnegative" in self.has:
                assert all(own[name].min() >= 0 for name in own if name.startswith("factors/"))
            if "--orthogonal" in self.has:
                assert np.allclose(
                    own["factors/i"].T @ own["factors/i"], np.eye(len(own["weights"]))
                )
            if "--basis" in self.has:
                design = np.load("design.npy")
                spanned = design @ np.linalg.pinv(design) @ own["factors/k"]
                assert np.allclose(spanned, own["factors/k"])

    @property
    def goal(self):
        """A little above the planted model's error."""
        return 0.1 if "--target-error" in self.has or self.command == "separate" else 1.2 * NOISE


def white_cumulant(samples, arrays):
    white = (samples - arrays["mean"]) @ arrays["whitening"].T
    second = white.T @ white / len(white)
    fourth = np.einsum("ta,tb,tc,td->abcd", white, white, white, white) / len(white)
    return fourth - sum(
        np.einsum(f"{pairs}->abcd", second, second) for pairs in ("ab,cd", "ac,bd", "ad,bc")
    )


def read(path):
    """The root model's arrays by path."""
    with h5py.File(path) as file:
        names = [name for name in file if isinstance(file[name], h5py.Dataset)]
        names += [f"factors/{letter}" for letter in file["factors"]]
        names += ["starts/status", "convergence/relative_error"]
        return {name: file[name][()] for name in names if not file[name].is_scale}


@pytest.mark.parametrize(("command", "feature", "cell"), documented_cells())
def test_each_cell_of_the_table_holds(sopd, command, feature, cell):
    trial = Trial(sopd, command, [feature])
    if cell == "yes":
        trial.must_work()
    else:
        run = trial.run()
        assert run.exit_code in (1, 2) and not Path("fit.h5").exists()
        assert re.search(r"No such option|--rank|--max-memory", run.stderr)


def test_the_table_has_every_command_and_feature():
    assert {cell[:2] for cell in documented_cells()} == set(itertools.product(COMMANDS, OPTIONS))


@pytest.mark.parametrize(
    ("command", "features"),
    [
        ("decompose", "--nonnegative + --ridge + NaN gaps + --resume + --starts"),
        ("decompose", "--orthogonal + --ignore-diagonal + --symmetrize + float32"),
        ("decompose", "--orthogonal + --basis + Rank ranges"),
        ("decompose", "--basis + NaN gaps + --resume + --ridge"),
        ("decompose", "--basis + Sparse + --ignore-diagonal + Rank ranges"),
        ("indscal", "NaN gaps + --target-error"),
        ("indscal", "NaN gaps + Rank ranges + --resume"),
        ("decompose", "--nonnegative + Sparse + --ignore-diagonal"),
        ("decompose", "--join + --observed"),
        ("decompose", "--each + Sparse"),
        ("decompose", "--each + --unlisted missing"),
        ("decompose", "Streaming + Fortran order + --symmetrize + --ridge"),
        ("tucker", "--each + NaN gaps + --init RESULT"),
        ("indscal", "--each + --observed + Pipes"),
        ("dedicom", "--each + --init RESULT"),
        ("dedicom", "--nonnegative + --ignore-diagonal + --resume"),
    ],
)
def test_features_work_together(sopd, command, features):
    Trial(sopd, command, features.split(" + ")).must_work()


@pytest.mark.parametrize(
    ("options", "features", "reason"),
    [
        ("", "--nonnegative + --orthogonal", "can't be combined"),
        ("", "--nonnegative + --basis", "can't have both"),
        ("", "--basis + --orthogonal + NaN gaps", "needs every entry"),
        ("-m als", "--basis + NaN gaps", "needs every entry"),
        ("", "Rank ranges + --each", "needs a single rank"),
        ("", "Rank ranges + --init RESULT", "needs a single rank"),
        ("", "--resume + Pipes", "needs a file"),
        ("", "Streaming + NaN gaps", "only in main memory"),
        ("", "Streaming + --ignore-diagonal", "--max-memory"),
        ("-m pcls", "NaN gaps", "needs every entry"),
        ("-m pcls", "--ridge", "penalty"),
        ("-m als", "--orthogonal", "can't keep"),
        ("-m ncg", "--nonnegative", "can't keep"),
    ],
)
def test_features_that_clash_are_refused(sopd, options, features, reason):
    trial = Trial(sopd, "decompose", features.split(" + "), options)
    run = sopd(f"{trial.prepare()} {'--resume' * ('--resume' in features)}", input=trial.piped)
    assert run.exit_code in (1, 2) and reason in run.stderr and not Path("fit.h5").exists()


@pytest.mark.parametrize("method", ["pcls", "pcls-power", "als", "lbfgs", "ncg", "gauss-newton"])
@pytest.mark.parametrize("feature", ["Sparse", "--symmetrize", "--each", "--basis", "--resume"])
def test_a_named_method_serves_each_kind_of_fit(sopd, method, feature):
    Trial(sopd, "decompose", [feature], f"-m {method} --init svd").must_work()


@pytest.mark.parametrize("command", ["decompose", "tucker"])
@pytest.mark.parametrize("free", "ijk")
def test_any_letter_can_be_projected(sopd, command, free):
    np.save("a.npy", np.random.default_rng(0).random((4, 5, 6)))
    (fitted,) = sopd(f"{command} a.npy -r 2 -o model.h5").lines
    (projected,) = sopd(f"project model.h5 a.npy --free {free}").lines
    assert projected["relative_error"] == pytest.approx(fitted["relative_error"], rel=1e-5)


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_falls_back_from_a_card_to_the_cpu(sopd, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    run = Trial(sopd, command, [], "").run("--device cuda")
    assert run.exit_code in (1, 2) and "cuda" in run.stderr and not Path("fit.h5").exists()


@pytest.mark.parametrize("kind", ["--each", "Rank ranges", "--resume", "NaN rows"])
def test_every_kind_of_result_can_be_read(sopd, kind):
    trial = Trial(sopd, "decompose", [kind] * (kind in OPTIONS))
    if kind == "NaN rows":
        trial.data[..., 1] = np.nan
    trial.run()
    result = "early.h5" if kind == "--resume" else "fit.h5"
    for line in ("inspect {} --format table", "export {} model", "export {} scores/k"):
        assert sopd(line.format(result)).exit_code == 0
    assert sopd(f"export {result} tensor -o model.npy").exit_code == 0
    assert np.load("model.npy").shape == trial.data.shape
    figure = "errors" if kind == "--each" else "factors"
    assert sopd(f"plot {result} -o figure.svg --kind {figure}").exit_code == 0
    assert sopd(f"compare {result} fit.h5").exit_code == 0

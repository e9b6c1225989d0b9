import io
import wave
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat, wavfile

import sopd_cli
from benchmarks.mixtures import best_cosines, planted

SAMPLES = Path(__file__).resolve().parents[2] / "sample_data"
# JADE's unmixing row for the foetal source, on channels of unit variance.
FOETAL = [0.58797, 0.74456, -1.91649, -0.01494, 3.35667, -0.26278, 0.78501, 0.18756]


@pytest.fixture
def recording():
    random = np.random.default_rng(0)
    return (1000 * planted(random.normal(size=(4, 4)), 2000, random)[0]).astype(np.int16)


def sources_of(run):
    assert run.exit_code == 0, run.stderr
    return sopd_cli.load(run.lines[0]["output"]).arrays["sources"]


@pytest.mark.parametrize("method", ["auto", "pcls"])
def test_the_papers_two_signals_come_back(sopd, method):
    times = (np.arange(1008) + 0.5) * 8 * np.pi / 1008
    true = np.stack([np.sin(times), np.where(times % np.pi < np.pi / 2, 1, -1)], axis=1)
    run = sopd("separate", SAMPLES / "example3_signals.csv", "--method", method)
    assert best_cosines(true, sources_of(run)).min() > 0.999
    assert run.lines[0]["warnings"] == []
    with h5py.File(run.lines[0]["output"]) as file:
        assert np.allclose(file["kurtosis"], [-2, -1.5])
        shapes = [file[name].shape for name in ("mixing", "unmixing", "sources", "mean")]
    assert shapes == [(2, 2), (2, 2), (1008, 2), (2,)]


def test_the_papers_recording_has_the_papers_cumulant(sopd):
    run = sopd("cumulant", SAMPLES / "example3_signals.csv")
    assert np.allclose(
        np.load(io.BytesIO(run.stdout_bytes)), np.load(SAMPLES / "example3_cumulant.npy")
    )


def test_the_foetal_heartbeat_is_found(sopd, shared):
    path = shared / "data" / "foetal_ecg.dat"
    channels = np.loadtxt(path)[:, 1:]
    published = ((channels - channels.mean(axis=0)) / channels.std(axis=0)) @ FOETAL
    sources = sources_of(sopd("separate", path, "--columns", "2-9"))
    assert best_cosines(published[:, None], sources) > 0.98
    assert sopd("cumulant", path, "--columns", "2-9", "--whiten", "-o", "c.npy").exit_code == 0
    piped = sopd("decompose - -r 8 --orthogonal i", input=Path("c.npy").read_bytes()).lines[0]
    log = sopd_cli.load("foetal_ecg.sopd.h5").convergence
    own = log["relative_error"][log["stage"] == "lbfgs"][-1]
    assert piped["relative_error"] == pytest.approx(own, rel=1e-4)


def _csv(path, samples):
    rows = (
        f"12:{n // 60:02}:{n % 60:02};" + ";".join(map(str, row)) for n, row in enumerate(samples)
    )
    Path(path).write_text("A title\ntime;a;b;c;d\n" + "\n".join(rows))


SAVED = {
    "a.npy --columns 1,3-4": np.save,
    "wide.npy --columns 1,3-4": lambda path, samples: np.save(path, samples.T),
    "a.mat --columns 1,3-4": lambda path, samples: savemat(path, {"eeg": samples.T, "rate": 250}),
    "a.txt --columns 1,3-4": np.savetxt,
    "wide.txt --columns 1,3-4": lambda path, samples: np.savetxt(path, samples.T),
    "a.csv --columns a,C,5": _csv,
    "a.wav --columns 1,3-4": lambda path, samples: wavfile.write(path, 8000, samples),
    "f.wav --columns 1,3-4": lambda path, samples: wavfile.write(
        path, 8000, np.float32(samples / 2**15)
    ),
}


@pytest.mark.parametrize("arguments", SAVED)
def test_every_format_gives_the_same_sources_from_a_file_and_from_stdin(sopd, recording, arguments):
    path, options = arguments.split(maxsplit=1)
    SAVED[arguments](path, recording)
    expected = sopd_cli.separate(recording[:, [0, 2, 3]]).arrays["sources"]
    assert np.allclose(sources_of(sopd(f"separate {arguments}")), expected)
    piped = sopd(f"separate - {options}", input=Path(path).read_bytes())
    assert np.allclose(sources_of(piped), expected)


def test_channel_names_reach_warnings_and_exports(sopd, recording):
    recording[:, 1] = 7
    _csv("a.csv", recording)
    assert "Left out as constant: channel 'b'." in sopd("separate a.csv").lines[0]["warnings"]
    rows = sopd("export a.sopd.h5 mixing").stdout.splitlines()
    assert [row.split(",")[0] for row in rows] == ["channel", "a", "b", "c", "d"]


def test_columns_of_remarks_and_empty_ones_are_left_out(sopd, recording):
    rows = "\n".join(f"{a},{b},,seen,{c},{d}" for a, b, c, d in recording)
    Path("a.csv").write_text(f"a,b,spare,remark,c,d\n{rows}")
    run = sopd("separate a.csv")
    assert np.allclose(sources_of(run), sopd_cli.separate(recording).arrays["sources"])
    assert run.lines[0]["warnings"] == [
        "Left out as text: column 'remark'.",
        "Left out as empty: channel 'spare'.",
    ]


@pytest.mark.parametrize("header", [["title,,,", ",,,", "a,b,c,d"], []])
@pytest.mark.parametrize("comma", [",", ", "])
def test_a_row_of_empty_cells_is_a_missing_sample(sopd, recording, header, comma):
    samples = recording.astype(float)
    samples[[0, 1, 700, 701] if header else [700]] = np.nan
    rows = [comma.join(map(str, row)).replace("nan", "") for row in samples]
    lines = [",,,", *header, *rows[:500], "", "# a remark", *rows[500:], ",,,", ""]
    Path("a.csv").write_text("\r\n".join(lines))
    expected = sopd_cli.separate(samples).arrays["sources"]
    np.testing.assert_allclose(sources_of(sopd("separate a.csv")), expected)


def test_a_spreadsheet_error_does_not_pass_for_a_comment(sopd, recording):
    cells = recording.astype(object)
    cells[500, 0] = "#DIV/0!"
    np.savetxt("a.csv", cells, "%s", ",")
    assert "line 501, column 1" in sopd("separate a.csv").stderr


def test_sources_export_as_csv_npy_and_wav(sopd, recording):
    wavfile.write("a.wav", 8000, recording)
    sources = sources_of(sopd("separate a.wav"))
    for suffix in ("csv", "npy", "wav"):
        assert sopd(f"export a.sopd.h5 sources -o s.{suffix}").exit_code == 0
    assert np.array_equal(np.loadtxt("s.csv", delimiter=",", skiprows=1), sources)
    assert np.array_equal(np.load("s.npy"), sources)
    rate, sound = wavfile.read("s.wav")
    assert rate == 8000
    assert np.allclose(sound / 32767, sources / np.abs(sources).max(axis=0), atol=2e-5)
    piped, _ = sopd.start("export a.sopd.h5 sources --format wav --sample-rate 100").communicate()
    with wave.open(io.BytesIO(piped)) as file:
        assert (file.getframerate(), file.readframes(2000)) == (100, sound.tobytes())


def test_a_folder_of_recordings_resumes(sopd, recording):
    Path("in").mkdir()
    wavfile.write("in/a.wav", 8000, recording)
    np.save("in/b.npy", recording)
    for reused in (False, True):
        run = sopd("separate in -o out/ --lags 1-3,5 --resume -j 1")
        assert [(line["shape"], line["reused"]) for line in run.lines] == [([4, 4, 4], reused)] * 2
    assert "--lags" in sopd("separate in -o out/ --lags 4 --resume -j 1").stderr


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("--order 2", (4, 4)),
        ("--order 3 --whiten --pca 2", (2, 2, 2)),
        ("--lags 6", (4, 4, 6)),
        ("--lags 0,4", (4, 4, 2)),
        ("--windows 5 --columns 2-", (3, 3, 5)),
    ],
)
def test_cumulant_shapes(sopd, recording, options, shape):
    np.save("a.npy", recording)
    assert sopd(f"cumulant a.npy -o c.npy {options}").lines[0]["shape"] == list(shape)
    assert np.load("c.npy").shape == shape


def test_a_truncated_wav_is_named(sopd, recording):
    wavfile.write("a.wav", 8000, recording)
    Path("cut.wav").write_bytes(Path("a.wav").read_bytes()[:-800])
    assert sopd("separate cut.wav").lines[0]["warnings"] == [
        "The file ends early, after 1900 samples."
    ]


def test_channels_that_are_rows_are_picked_by_name(sopd, recording):
    rows = zip("wxyz", recording[:200].T, strict=True)
    Path("a.csv").write_text("".join(f"{name},{','.join(map(str, row))}\n" for name, row in rows))
    assert sources_of(sopd("separate", "a.csv", "--columns", "w,z")).shape == (200, 2)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("separate a.npy --columns 2-9", 1, "a.npy: --columns asks for 2-9, but the columns are"),
        ("separate a.npy --lags 3-1", 2, "such as 1-5,10,20"),
        ("separate a.npy --each", 2, "No such option"),
        ("separate a.wav --time-axis 1", 1, "drop --time-axis"),
        ("separate video.wav", 1, "video.wav: is no whole PCM or float WAV"),
        ("cumulant a.npy --order 5", 2, "from 2 to 4"),
        ("cumulant a.npy --order 4 --lags 3", 2, "drop --order"),
        ("cumulant a.npy --pca 2", 2, "add --whiten"),
        ("cumulant a.npy --time-axis 1", 1, "a.npy: the recording has too few samples"),
        ("cumulant a.npy -o a.npy --force", 2, "input"),
        ("cumulant huge.npy", 1, "beyond the range of float64"),
        ("cumulant broad.npy --max-memory 1GB", 1, "cumulant of 100 channels needs 2 GB"),
        ("export done.h5 sources -o s.wav", 1, "--sample-rate HZ"),
        ("export done.h5 mixing -o s.wav --sample-rate 9", 1, "export `sources`"),
        ("export done.h5 sources --sample-rate 9", 2, "is for WAV"),
    ],
)
def test_refusals_leave_no_file(sopd, recording, command, code, message):
    np.save("a.npy", recording)
    np.save("huge.npy", recording * 1e100)
    np.save("broad.npy", np.random.default_rng(0).random((300, 100)))
    wavfile.write("a.wav", 8000, recording)
    Path("video.wav").write_bytes(b"RIFF\x20\0\0\0AVI " + bytes(28))
    sopd_cli.save(sopd_cli.separate(recording), "done.h5")
    before = set(Path().iterdir())
    run = sopd(command)
    assert (run.exit_code, set(Path().iterdir())) == (code, before)
    assert message in " ".join(run.stderr.split())


def test_identifiers_get_a_warning_unless_they_are_left_out_as_time(sopd, recording):
    def warnings(name, numbers):
        table = np.column_stack([numbers, recording])
        np.savetxt("a.csv", table, "%d", ",", header=f"{name},a,b,c,d", comments="")
        return " ".join(sopd("separate a.csv --force").lines[0]["warnings"])

    shuffled = np.random.default_rng(0).permutation(len(recording))
    assert "first column" in warnings("id", shuffled)
    assert "first column" not in warnings("", shuffled) + warnings("id", np.sort(shuffled))

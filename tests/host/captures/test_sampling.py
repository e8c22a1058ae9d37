import numpy as np
import pytest
from scipy.io import savemat

from drivewatch.codegen.errors import InputError
from drivewatch.host.captures import sampling
from drivewatch.host.captures.layout import Layout
from drivewatch.host.captures.readers import read_capture
from drivewatch.host.captures.sampling import capture_rate_hz, to_stream, to_streams
from drivewatch.host.recipe import read_recipe
from drivewatch.host.resolve import find_recipe

IGBT, BEARING = (read_recipe(find_recipe(name)) for name in ("igbt-cwt", "bearing"))
COUNTS = np.arange(-15, 15).reshape(10, 3) * 101
VOLTS = COUNTS / 64
A, B, C = VOLTS.T


def csv(path, table, header="", **options):
    np.savetxt(path, table, delimiter=",", header=header, comments="", **options)


WRITERS = {
    "plain.npy": lambda path: np.save(path, VOLTS),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(VOLTS, ">f4")),
    "matrix.npz": lambda path: np.savez(path, volts=VOLTS, rate_hz=1e6),
    "shuffled.npz": lambda path: np.savez(path, Vc=C, other=A, va=A, VB=B),
    "named.mat": lambda path: savemat(path, {"vb": B, "va": A, "vc": C, "note": "text", "rpm": 1797}),
    "matrix.mat": lambda path: savemat(path, {"v": VOLTS, "t": np.arange(10) / 1e6}),
    "bare.csv": lambda path: csv(path, VOLTS, encoding="utf-8-sig"),
    "padded.csv": lambda path: csv(path, VOLTS, "a,b,c", newline=",\n  \n,,,\n"),
    "timed.CSV": lambda path: csv(path, np.c_[range(10), C, B, A], 'Time (us), "vc", vb, va', newline="\r\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_counts(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sampling, "CHUNK_SAMPLES", 4)
    WRITERS[name](tmp_path / name)
    assert np.array_equal(to_stream(read_capture(tmp_path / name), IGBT).counts, COUNTS)


@pytest.mark.parametrize("name", ["plain.npy", "shuffled.npz", "named.mat"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.5])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        to_stream(read_capture(path), IGBT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no samples"),
        ("va,vb,vc\n", "no samples"),
        ("va,vb,vc\n1,2,3\n1,2\n", "line 3 is '1,2'"),
        ("va,vb,vc\n#N/A,2,3\n1,2,3\n", "va is nan at sample 1"),
        ("v\n1\n\n3\n", "line 3 is empty"),
        ("t,v\nnan,1\n1,1\n", "'t' is nan at sample 1"),
        ("va,vb,vc\n1,5,2,5,3,5\n", "each of the 6 columns"),
        ("va,va,vc\n1,2,3\n1,2,3\n", r"\(va.1, va.2, vc\)"),
        ("va,vb,vc\n1,2,3\n1,nan,3\n", "vb is nan at sample 2"),
        ("x,y,z\n1,2,3\n1,2,3\n", r"\(x, y, z\), of which 0 match va"),
        ("a,va,vb,vc\n0,1,2,3\n0,1,2,3\n", "of which 2 match va"),
        ("1,2\n3,4\n", "has 2 channels"),
        ("t_us,va,vb,vc\n" + "".join(f"{t},1,2,3\n" for t in (0, 1, 2, 4, 5, 6)), "gap before sample 4"),
        ("t,va,vb,vc\n1,1,2,3\n0,1,2,3\n", "backwards, from 1 to 0"),
        ("t,va,vb,vc\n0,1,2,3\n0.001,1,2,3\n", "1000 Hz, but igbt-cwt needs from 38400"),
    ],
)
def test_a_faulty_csv_gets_a_message_naming_the_cause(tmp_path, text, message):
    (path := tmp_path / "capture.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        to_stream(read_capture(path), IGBT)


@pytest.mark.parametrize("array", [np.zeros((3, 1000)), np.zeros((4, 3), complex), np.array([{}]), np.zeros((2, 2, 3))])
def test_an_array_that_is_not_samples_by_channels_is_refused(tmp_path, array):
    np.save(path := tmp_path / "capture.npy", array)
    with pytest.raises(InputError, match="cannot read"):
        read_capture(path)


def test_channels_can_be_chosen(tmp_path):
    csv(path := tmp_path / "scope.csv", np.c_[C, C, A, B], "CH1,CH2,CH3,CH4")
    assert np.array_equal(to_stream(read_capture(path), IGBT, names=["ch3", "CH4", "CH1"]).counts, COUNTS)
    with pytest.raises(InputError, match="must name 3"):
        to_stream(read_capture(path), IGBT, names=["CH1", "CH1", "CH2"])


def test_a_vector_beside_a_matrix_is_not_taken_for_the_only_channel(tmp_path):
    savemat(path := tmp_path / "mixed.mat", {"data": VOLTS, "speed": A})
    with pytest.raises(InputError, match=r"\(data.1, data.2, data.3, speed\)"):
        to_stream(read_capture(path), BEARING)


def test_the_rate_is_the_users_the_files_the_rules_or_the_sensors(tmp_path):
    def rate_hz(override_hz=None, **variables):
        np.savez(tmp_path / "any.npz", **variables)
        return capture_rate_hz(read_capture(tmp_path / "any.npz"), BEARING, override_hz)

    assert rate_hz(30_000, X097_DE_time=A, rate_hz=20_000) == 30_000
    assert rate_hz(X097_DE_time=A, rate_hz=20_000) == 20_000
    assert rate_hz(X097_DE_time=A) == 48_000
    assert rate_hz(X105_DE_time=A) == 12_000


@pytest.mark.parametrize("rate_hz", [48_000, 25_600, 11_025])
def test_resampling_keeps_the_band_and_rejects_aliases(tmp_path, monkeypatch, rate_hz):
    monkeypatch.setattr(sampling, "CHUNK_SAMPLES", 1000)

    def tone(frequency_hz, rate_hz):
        return np.sin(2 * np.pi * frequency_hz * np.arange(rate_hz) / rate_hz)

    np.save(path := tmp_path / "tones.npy", tone(4200, rate_hz) + (rate_hz > 16_000) * tone(8000, rate_hz))
    counts = to_stream(read_capture(path), BEARING, rate_hz).counts[:, 0]
    assert np.abs(counts - 4096 * tone(4200, 12_000))[50:-50].max() < 1


def test_a_mark_channel_gives_the_starts_of_periods(tmp_path):
    np.savez(path := tmp_path / "marked.npz", va=A, vb=B, vc=C, mark=3.3 * np.isin(range(10), [2, 3, 7]))
    assert to_stream(read_capture(path), IGBT).marks.tolist() == [2, 7]
    resampled = to_stream(read_capture(path), IGBT, 500_000)
    assert (len(resampled.counts), resampled.marks.tolist()) == (16, [0])


def test_a_pulse_cut_by_the_start_is_no_mark(tmp_path):
    np.savez(path := tmp_path / "square.npz", va=A, vb=B, vc=C, mark=[1, 0, 0, 0, 1, 1, 1, 0, 0, 0])
    assert to_stream(read_capture(path), IGBT).marks.tolist() == [4]


@pytest.mark.parametrize("rate_hz", [12_000, 48_000])
def test_nothing_leaks_across_a_gap(tmp_path, rate_hz):
    np.savez(path := tmp_path / "log.npz", t=np.r_[0:400, 500:700] / rate_hz, DE=np.repeat([1.0, -1.0], [400, 200]))
    before, after = to_streams(read_capture(path), BEARING)
    assert before.counts.tolist() == [[4096]] * (400 * 12_000 // rate_hz)
    assert after.counts.tolist() == [[-4096]] * (200 * 12_000 // rate_hz)
    parts = to_streams(read_capture(path), BEARING, span=range(360, 480))
    assert [len(part.counts) * rate_hz // 12_000 for part in parts] == [40, 80]


def test_missing_values_are_gaps_on_request_and_lose_the_phase(tmp_path):
    np.savez(path := tmp_path / "holes.npz", va=A, vb=np.where(np.arange(10) == 4, np.nan, B), vc=C, spare=A * np.nan)
    before, after = to_streams(read_capture(path, Layout(missing="gap")), IGBT)
    assert np.array_equal(before.counts, COUNTS[:4]) and np.array_equal(after.counts, COUNTS[5:])
    assert (before.marks.tolist(), after.marks.tolist()) == ([0], [])


def test_millivolts_and_kilovolts_become_volts(tmp_path):
    csv(path := tmp_path / "units.csv", VOLTS * [1e3, 1, 1e-3], "va (mV),vb [V],vc (kV)")
    assert np.array_equal(to_stream(read_capture(path), IGBT).counts, COUNTS)


def test_an_unnamed_column_that_may_be_time_is_not_taken_for_a_channel(tmp_path):
    csv(path := tmp_path / "bare.csv", np.c_[np.arange(20) / 1e6, np.ones((20, 2))])
    with pytest.raises(InputError, match="climbs as time"):
        to_stream(read_capture(path), IGBT)
    np.save(path := tmp_path / "slow.npy", np.sin(np.arange(20_000) / 5000)[:, None].repeat(3, 1))
    assert len(to_stream(read_capture(path), IGBT).counts) == 20_000


def test_time_under_an_unknown_name_does_not_leave_the_sensors_rate_in_force(tmp_path):
    csv(path := tmp_path / "norsk.csv", np.c_[np.arange(20) / 5e5, np.ones((20, 3))], "Tid,va,vb,vc")
    with pytest.raises(InputError, match="'Tid' climbs as time"):
        to_stream(read_capture(path), IGBT)
    assert len(to_stream(read_capture(path), IGBT, 5e5).counts) == 40

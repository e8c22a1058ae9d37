"""Public files, each against a plain reading of its own with the layout given by hand."""

import zipfile

import h5py
import numpy as np
import pytest
from nptdms import TdmsFile
from scipy.io import loadmat

from drivewatch.host.captures.layout import Layout
from drivewatch.host.captures.readers import list_captures, read_capture

# File: lines above the samples, delimiter, columns, rate, names, units.
TEXT = {
    "keysight/scope_0.csv": (2, ",", [1, 2], 1e9, "1|2", "Volt|Volt"),
    "picoscope/PicoScopeData.txt": (3, "\t", [1, 2], 1 / 2.62144e-3, "Kanal A|Kanal B", "V|V"),
    "picoscope/Wellenform.csv": (3, ",", [1], 781_250, "Channel A", "V"),
    "rigol/DS1054Z-A.csv": (2, ",", [1, 2, 3, 4], 2e9, "CH1|CH2|CH3|CH4", "Volt|Volt|Volt|Volt"),
    "rigol/DS1102E-D.csv": (2, ",", [1, 2], 5e5, "CH1|CH2", "Volt|Volt"),
    "siglent/SDS00001.csv": (12, ",", [1], 5e5, "CH1", "Volt"),
    "tektronix/F0000CH1.CSV": (0, ",", [4], 250, "CH1", "V"),
    "tektronix/tek0000.csv": (21, ",", [1, 2], 25e6, "CH1|CH2", "V|"),
    "ni_lvm/long_single_header_multi_ch.lvm": (22, "\t", [1, 2, 3], 1 / 0.000977, "F|m_1|m_2", "g|m/s^2|m/s^2"),
    "ni_lvm/multi_time_column.lvm": (23, "\t", [1, 3], 51_200, "Voltage|Acceleration", "Volts|g"),
    "ni_lvm/short.lvm": (23, "\t", [1, 2], 25_600, "Excitation (Trigger)|Response (Trigger)", "Newtons|m/s^2"),
}


def matrix(capture):
    return np.transpose([column[:] for column in capture.channels.values()])


@pytest.mark.parametrize("name", TEXT)
def test_instruments_text(shared, name):
    above, delimiter, columns, rate_hz, names, units = TEXT[name]
    capture = read_capture(path := shared / "data/instruments" / name)
    rows = [line.split(delimiter) for line in path.read_text().splitlines()[above:] if line]
    assert matrix(capture).tolist() == [[float(row[at].replace(",", ".")) for at in columns] for row in rows]
    assert ("|".join(capture.channels), "|".join(capture.units.get(n, "") for n in capture.channels)) == (names, units)
    assert capture.rate_hz == pytest.approx(rate_hz, rel=1e-7) and not capture.gaps


@pytest.mark.parametrize(("name", "rate_hz", "shape"), [("raw1", 50_000, (2000, 7)), ("big_endian", 1000, (3500, 2))])
def test_tdms(shared, name, rate_hz, shape):
    capture = read_capture(path := shared / f"data/instruments/ni_tdms/{name}.tdms")
    assert (capture.rate_hz, matrix(capture).shape) == (rate_hz, shape)
    for channel in TdmsFile.read(path).groups()[0].channels():
        assert np.array_equal(capture.channels[channel.name][:], channel[:])


def test_comtrade(shared):
    folder = shared / "data/instruments/comtrade"
    capture, counts = read_capture(folder / "sample_ascii.cfg"), np.loadtxt(folder / "sample_ascii.dat", delimiter=",")
    assert np.allclose(matrix(capture), np.c_[counts[:, 2:6] * 0.1138916015625 + 0.05694580078125, counts[:, 6:]])
    assert (capture.rate_hz, capture.units) == (1200, dict.fromkeys(["IA", "IB", "IC", "3I0"], "A"))
    capture, counts = read_capture(folder / "sample_bin.cfg"), np.fromfile(folder / "sample_bin.dat", "<i2")
    gains = [0.000361849, 0.000365758, 0.000371569, 0.000016493]
    assert np.allclose(matrix(capture)[:, :4], counts.reshape(5, 9)[:, 4:8] * gains)
    assert (capture.rate_hz, capture.units["VA"]) == (15_360, "kV")


def test_matlab_73(shared):
    folder = shared / "data/instruments/matlab_v73"
    assert matrix(read_capture(folder / "testfile1.mat/data/arr_two_three")).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert read_capture(folder / "testfile1.mat").channels["secondvar"][:].tolist() == [1, 2, 3, 4]
    with h5py.File(folder / "testfile3.mat") as file:
        second = file[file["raw1/h"][1, 0]][()].T
    assert np.array_equal(matrix(read_capture(folder / "testfile3.mat/raw1/h/2")), second)


def test_cwru_and_the_inverter_check(shared):
    for path in list_captures(shared / "data/cwru"):
        capture, stored = read_capture(path), {k: v for k, v in loadmat(path).items() if k.endswith("_time")}
        assert capture.rate_hz is None and list(capture.channels) == list(stored)
        assert np.array_equal(matrix(capture), np.hstack(list(stored.values())))
    path = shared / "data/inverter_check.npz"
    assert np.array_equal(matrix(read_capture(path / "volts/2")), np.load(path)["volts"][1])


def test_serial_logs_equal_their_authors_table(shared):
    folder = shared / "data/pmsm_inverter_bacha"
    joined = read_capture(folder / "dataset CSV.csv")
    assert np.array_equal(matrix(joined), np.loadtxt(joined.path, delimiter=",", skiprows=1, usecols=range(8)))
    lengths = {label: len(span) for span, label in joined.stretches("FDD")}
    assert list(lengths.values()) == [4295, 692, 1122, 407, 341, 412, 854, 1735, 1034]
    for path in list_captures(folder, ["*.txt"]):
        capture = read_capture(path, Layout(columns=list(joined.channels)))
        assert np.array_equal(matrix(capture), np.loadtxt(path, usecols=range(2, 10)))
        assert capture.rate_hz == pytest.approx(9.783, abs=0.01)
        # This log stalls for 3.9 s, then gives 38 lines the same stamp.
        runs = [range(147), range(184, 854)] if path.stem == "HB1_OVER_TEMP" else [range(capture.samples)]
        assert [run for run in capture.runs() if len(run) > 1] == runs


def test_hydraulic_cycles(shared):
    folder = shared / "data/uci_hydraulic"
    capture = read_capture(folder, Layout(files=["TS?.txt", "VS1.txt", "C?.txt"], rows="cycles"))
    assert (capture.samples, len(capture.channels), capture.rate_hz) == (2205 * 60, 7, None)
    for name, column in capture.channels.items():
        assert np.array_equal(column[:], np.loadtxt(folder / f"{name}.txt").ravel())


def test_the_winding_zip_and_struct_hold_the_same(shared):
    folder = shared / "data/itsc_induction"
    zipped = {path: matrix(read_capture(path)) for path in list_captures(folder / "Cropped_Signals_SF.zip")}
    with zipfile.ZipFile(folder / "Cropped_Signals_SF.zip") as archive:
        for path, values in zipped.items():
            assert np.array_equal(values, np.loadtxt(archive.open("/".join(path.parts[-3:])), delimiter=","))
    structured = [matrix(read_capture(path)) for path in list_captures(folder / "Data_ITSC.mat")]
    assert len(zipped) == 65 and np.allclose(*(sorted(m.std() for m in ms) for ms in (zipped.values(), structured)))

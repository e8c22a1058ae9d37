import numpy as np
import pytest

from drivewatch.codegen.errors import InputError
from drivewatch.codegen.importers.calibration_data import read_calibration

SIGNAL = {"x": (1, 1, 6)}
PAIR = {"a": (1, 2, 3), "b": (1, 4)}


@pytest.mark.parametrize(
    ("shape", "examples"), [((5, 1, 6), 5), ((5, 1, 1, 6), 5), ((5, 6), 5), ((6,), 1), ((2, 3, 6), 6)]
)
@pytest.mark.parametrize("dtype", ["float64", "int16", ">f4"])
def test_shapes_and_types_that_users_save(tmp_path, shape, examples, dtype):
    values = np.arange(examples * 6)
    np.save(tmp_path / "data.npy", np.asfortranarray(values.astype(dtype).reshape(shape)))
    result = read_calibration(tmp_path / "data.npy", SIGNAL)["x"]
    assert result.dtype == np.float32 and np.array_equal(result, values.reshape(examples, 1, 1, 6))


def test_archives_by_name_or_by_position(tmp_path):
    a, b = np.ones((5, 2, 3)), np.ones((5, 4))
    np.savez(tmp_path / "named.npz", labels=np.zeros(5), b=b, a=a)
    np.savez_compressed(tmp_path / "placed.npz", a, b)
    for name in ("named.npz", "placed.npz"):
        assert [each.shape for each in read_calibration(tmp_path / name, PAIR).values()] == [(5, 1, 2, 3), (5, 1, 4)]


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (np.ones((5, 3, 2)), r"needs an array of shape \(examples, 2, 3\), not \(5, 3, 2\).*another order"),
        (np.ones((5, 7)), "needs an array of shape"),
        (np.ones((4, 2, 3)), "different numbers of examples"),
        (np.ones((0, 2, 3)), "0 times"),
        (np.full((5, 2, 3), np.nan), "NaN"),
        (np.zeros((5, 2, 3)), "all zero"),
        (np.ones((5, 2, 3), complex), "not real numbers"),
        (np.array([{}]), "file of numbers"),
        (None, r"holds \['b'\], but the model's inputs are \['a', 'b'\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_arrays_are_named(tmp_path, a, message):
    np.savez(tmp_path / "data.npz", b=np.ones((5, 4)), **({} if a is None else {"a": a}))
    with pytest.raises(InputError, match=f"data.npz: .*{message}"):
        read_calibration(tmp_path / "data.npz", PAIR)


@pytest.mark.parametrize("name", ["data.npy", "data.npz"])
def test_faulty_files_are_named(tmp_path, name):
    path = tmp_path / name
    with pytest.raises(InputError, match="No such file"):
        read_calibration(path, SIGNAL)
    (np.save if name == "data.npy" else np.savez)(path, np.ones((50, 6)))
    for content in (path.read_bytes()[:300], b"1,2,3\r\n", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a whole"):
            read_calibration(path, SIGNAL)

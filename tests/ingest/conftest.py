import itertools

import pytest
import xarray as xr

import wlstme


@pytest.fixture
def write(tmp_path):
    """Save text, or a dataset, under a name."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        if isinstance(content, xr.Dataset):
            content.to_netcdf(path)
        else:
            path.write_bytes(content.encode(encoding))
        return path

    return write


@pytest.fixture
def read(tmp_path, write):
    """Ingest text, paths or datasets into a new store and load it."""
    count = itertools.count()

    def read(source=(), **options):
        source = write(source) if isinstance(source, str) else source
        out = options.pop("out", None) or tmp_path / f"store{next(count)}.zarr"
        return wlstme.open_store(wlstme.ingest(source, out, **options)).load()

    return read

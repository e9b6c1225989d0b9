"""The HDF5 that h5py was built on, which is the system's where pip had to compile it.

With 1.10, a virtual dataset takes its entries from a file of the source's name under the working
folder, and closing a file on a full disk crashes the process.
"""

from sopd_cli.errors import UsageError

OLDEST = (1, 14)


def require_sound_hdf5() -> None:
    from h5py import version

    if version.hdf5_version_tuple < OLDEST:
        raise UsageError(
            f"h5py is built on HDF5 {version.hdf5_version}, and sopd needs {OLDEST[0]}.{OLDEST[1]} "
            "or later to read and write safely; in a Python for which h5py has a build, run: "
            "pip install --force-reinstall --only-binary h5py h5py"
        )

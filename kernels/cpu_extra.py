"""Intel's CPU driver, which the `cpu` extra puts in Python's folders, unknown to the system."""

import ctypes
import os
import site
import sys
import sysconfig
from pathlib import Path

VARIABLE = "OCL_ICD_FILENAMES"
_LIBRARIES = ("lib/libintelocl.so", "Library/bin/intelocl64.dll")
_VENDORS_KEY = r"HKEY_LOCAL_MACHINE\SOFTWARE\Khronos\OpenCL\Vendors"
_MOST_PLATFORMS = 8
_LONGEST_PATH = 32767
_ListPlatforms = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)


class UnusableError(Exception):
    """The driver is installed, but cannot be used. The message says what to do."""


def find_library() -> Path | None:
    prefixes = (sys.prefix, sysconfig.get_path("data"), site.getuserbase(), sys.base_prefix)
    places = (Path(prefix, name) for prefix in prefixes for name in _LIBRARIES)
    return next(map(_in_ascii, filter(os.path.exists, places)), None)


def _in_ascii(library: Path) -> Path:
    """On Windows the driver finds its parts only under such a path. Most disks keep a short one."""
    if sys.platform == "win32" and not str(library).isascii():
        short = ctypes.create_unicode_buffer(_LONGEST_PATH)
        if ctypes.windll.kernel32.GetShortPathNameW(str(library.parent), short, len(short)):
            return Path(short.value, library.name)
    return library


def is_overruled(library: Path) -> bool:
    """Whether the user has named other drivers."""
    return os.environ.get(VARIABLE, str(library)) != str(library)


def announce(library: Path) -> None:
    """Name the driver to the OpenCL loader. The wheel's own `.icd` file holds a wrong path."""
    if library.suffix == ".dll":
        _check_windows(library)
    os.environ[VARIABLE] = str(library)


def platform_handles(library: Path) -> list[int]:
    """Ask the driver itself, as the loader would have.

    On Windows the loader ignores `VARIABLE` in an administrator's shell. It still passes on every
    call to a driver that it never loaded, because each handle carries its own table of functions.
    """
    try:
        find = ctypes.CDLL(str(library)).clGetExtensionFunctionAddress
    except OSError as error:
        raise UnusableError(
            f"it does not load ({error}). If you use OpenVINO, which brings an older TBB, import "
            "it only after this device is open. Otherwise install the extra again"
        ) from error
    find.restype = ctypes.c_void_p
    if find(b"clIcdSetPlatformDispatchDataKHR"):  # a later kind, whose table the loader makes
        raise UnusableError(
            "the OpenCL loader passes it over. On Windows, use a shell without administrator's "
            f"rights, or add a DWORD of 0 named {library} to the registry key {_VENDORS_KEY}"
        )
    handles = (ctypes.c_void_p * _MOST_PLATFORMS)()
    _ListPlatforms(find(b"clIcdGetPlatformIDsKHR"))(len(handles), handles, None)
    return [*filter(None, handles)]


def _check_windows(library: Path) -> None:
    """A driver that cannot load its thread library still lists a device, which then fails."""
    if not str(library).isascii():
        raise UnusableError(
            f"it cannot read the name of its own folder, {library.parent}. Make the virtual "
            "environment in a folder whose path has only English letters"
        )
    try:
        ctypes.CDLL("msvcp140.dll")  # which Python from python.org does not bring
    except OSError as error:
        raise UnusableError(
            "it needs msvcp140.dll. Install Microsoft's Visual C++ Redistributable for x64"
        ) from error

"""Search the files of an audit that are meant to be shared."""

import shutil
import subprocess

UNSHARED_DIRECTORIES = ("private", "phonoprobe-work")


def find_leaks(directory, markers):
    """Return each (file, marker) pair in which a shared file's name or content has the marker."""
    leaks = []
    for path in directory.rglob("*"):
        name = path.relative_to(directory)
        if path.is_file() and name.parts[0] not in UNSHARED_DIRECTORIES:
            content = bytes(name) + path.read_bytes()  # an SVG has its text in comments
            if path.suffix == ".pdf" and shutil.which("pdftotext"):
                content += subprocess.check_output(["pdftotext", path, "-"])
            leaks += [(str(name), marker) for marker in markers if marker.encode() in content]
    return leaks

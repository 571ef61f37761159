"""The shim as a file: what it needs, what it exports, and whether its table agrees with the MPI libraries."""

import re

from csrc.generate import SOURCES, read_calls
from earpy.runtime.workspace import NATIVE
from tests.support import each_mpi, require, run_alone

SHIM = NATIVE / "libearpy.so"
CALLS = list(read_calls((SOURCES / "mpi_calls.txt").read_text()))


def test_shim_needs_only_an_old_libc():
    listing = run_alone([require("readelf"), "--wide", "--dynamic", "--version-info", SHIM]).stdout
    assert re.findall(r"\(NEEDED\).*\[(.*)\]", listing) == ["libc.so.6"]
    versions = [tuple(map(int, version.split("."))) for version in re.findall(r"Name: GLIBC_(\S+)", listing)]
    assert max(versions) <= (2, 17)


def test_shim_exports_only_wrappers_and_the_application_api():
    listing = run_alone([require("nm"), "--dynamic", "--defined-only", "--format=just-symbols", SHIM]).stdout
    wrappers = {name for call in CALLS for name in call.c_symbols() + call.fortran_symbols()}
    assert set(listing.split()) == wrappers | {"earpy_v1_progress", "earpy_v1_phase", "earpy_v1_needs"}


@each_mpi()
def test_table_agrees_with_the_header(mpi):
    header = run_alone([require(mpi.mpicc), "-E", "-x", "c", "-"], input="#include <mpi.h>\n").stdout
    declared = {name: text.split(",") for name, text in re.findall(r"\bint\s+(MPI_\w+)\s*\(([^()]*)\)", header)}
    known = [call for call in CALLS if call.name in declared]
    assert len(known) > 170  # all of MPI 3's
    for call in known:
        parameters = [parameter for parameter in declared[call.name] if parameter.strip() != "void"]
        assert len(parameters) == call.arguments, call.name
        assert not any("double" in parameter for parameter in parameters), call.name
        if call.kind != "open":  # Fortran passes no argv
            assert sum("char" in parameter for parameter in parameters) == int(call.options.get("strings", 0)), (
                call.name
            )
        for option in call.options.keys() & {"flag", "outcount"}:
            assert re.fullmatch(rf"\s*int\s*\*\s*{option}\s*", parameters[int(call.options[option])]), call.name
        if call.name + "_c" in declared:
            assert "large" in call.options, call.name

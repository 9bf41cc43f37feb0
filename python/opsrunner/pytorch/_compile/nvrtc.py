"""Compiling CUDA source with the NVRTC that the library uses too."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p

from ... import _core
from ..._error import Error
from ..._libraries import load_pip_libraries


def compiled(source: str, capability: tuple[int, int]) -> bytes:
    """The cubin for GPUs of this compute capability."""
    load_pip_libraries()
    name = f"libnvrtc.so.{_core.cuda_version.partition('.')[0]}"
    try:
        nvrtc = ctypes.CDLL(name)
    except OSError as error:
        raise Error("library", f"{name} cannot be loaded: {error}") from error
    program = c_void_p()

    def read(what: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    if nvrtc.nvrtcCreateProgram(byref(program), source.encode(), None, 0, None, None):
        raise Error("library", "NVRTC cannot create a program")
    try:
        options = (c_char_p * 1)(b"--gpu-architecture=sm_%d%d" % capability)
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            log = read("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise Error("library", f"NVRTC cannot compile a kernel: {log}")
        return read("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))

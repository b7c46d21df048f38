"""Demangles each line of a file in place, with the function that the HIP runtime uses for its log."""

import ctypes
import sys
from pathlib import Path

demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
demangle.restype = ctypes.c_char_p
file = Path(sys.argv[1])
symbols = file.read_bytes().split(b"\n")
file.write_bytes(b"\n".join(demangle(symbol, None, None, None) or symbol for symbol in symbols))

"""A folder like that of AMD's emulator, with the stand-in of fixtures/emulator."""

import json

from support import FIXTURES, shared_library

# Named to mislead, since only a file's content tells its GPU.
CONFIGS = {
    "gfx1100.json": {"device": {"gfx_target_version": 90402}},
    "workstation.json": {"device": {"gfx_target_version": 110000}},
    "guest_a.json": {"device": {"gfx_target_version": 90010}},
    "pair.json": {"num_gpus": 2, "device": {"gfx_target_version": 90010}},
}


def stand_in(folder):
    """It has gfx942 and gfx1100."""
    shared_library(folder / "lib/librocjitsu.so", (FIXTURES / "emulator/stand_in.cpp").read_text())
    configs = folder / "share/rocjitsu/configs"
    configs.mkdir(parents=True)
    (configs / "damaged.json").write_text("{")
    for name, gpu in CONFIGS.items():
        (configs / name).write_text(json.dumps({"vm": {"gpu": gpu}}))
    return folder

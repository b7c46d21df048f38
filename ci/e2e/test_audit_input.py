"""Input that is damaged, lies or is very large: a clear answer, in bounded memory."""

import hashlib
import json
import random
import struct
import zipfile
import zlib

import pytest
import wheels
from device_files import code_object, embedded, kpack, message_pack
from support import BINARY, members, run
from wheels import DIST_INFO, DOUBLE, compile_c, compile_hip, hip_library, link, only, with_section

PATH = "demo/libdemo_rocm64.so"
# Where the fields lie in an entry of the central directory.
CRC, PACKED_SIZE, SIZE = 16, 20, 24


def bounded(*arguments, **options):
    """Runs hipwheel with an allocation past 500 MB made fatal."""
    return run(["prlimit", "--data=500000000", BINARY, *arguments], **options)


def unreadable(wheel):
    finding = only(wheels.audit(bounded, wheel, "--no-matrix"), "unreadable")
    for command in (["inspect", wheel], ["diff", wheel, wheel], ["which", wheel, "--hip=6.4"]):
        assert finding["library"] in bounded(*command, code=1).stderr
    return finding


def claim(wheel, field, value):
    data = bytearray(wheel.read_bytes())
    struct.pack_into("<I", data, data.rindex(PATH.encode()) - 46 + field, value)
    wheel.write_bytes(data)
    return wheel


def test_a_truncated_wheel(tmp_path):
    wheel = wheels.pack(tmp_path, {PATH: hip_library()})
    whole = wheel.read_bytes()
    for size in (0, 3, len(whole) // 2, len(whole) - 10):
        wheel.write_bytes(whole[:size])
        assert "truncated" in unreadable(wheel)["message"]
    only(wheels.audit(bounded, wheel, "--no-matrix", "--waive=unreadable=nothing was checked"), "unreadable")


@pytest.mark.parametrize(("field", "value"), [(CRC, 1), (SIZE, 100), (SIZE, 1 << 30), (SIZE, 0xFFFFFFF0)])
def test_a_member_that_is_not_what_it_claims(tmp_path, field, value):
    wheel = claim(wheels.pack(tmp_path, {PATH: hip_library()}), field, value)
    assert unreadable(wheel)["library"] == PATH


def test_a_wheel_with_zip64_records_that_it_does_not_need(tmp_path, monkeypatch):
    # Python writes them from 2 GiB on. They are as long as the central header of a name with 30 characters.
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    wheel = wheels.pack(tmp_path, {"demo/".ljust(30, "x"): b"", PATH: hip_library()})
    assert b"PK\6\6" in wheel.read_bytes()
    assert wheels.audit(bounded, wheel, "--no-matrix") == []


def test_a_packed_size_that_lies(tmp_path):
    wheel = claim(wheels.pack(tmp_path, {PATH: hip_library()}), PACKED_SIZE, 1 << 30)
    assert PATH in unreadable(wheel)["message"]


def test_a_member_that_expands_past_its_size(tmp_path):
    library = hip_library()
    wheel = claim(wheels.pack(tmp_path, {PATH: library + bytes(50 << 20)}), SIZE, len(library))
    assert unreadable(wheel)["library"] == PATH


def bundle_bomb():
    raw = wheels.device_section(hip_library())
    payload = zlib.compress(raw + bytes(20 << 20))
    header = struct.pack("<4sHHQQQ", b"CCOB", 3, 0, 32 + len(payload), 1 << 40, 0)
    return with_section(link(compile_c()), ".hip_fatbin", header + payload)


def flipped_in_bundle():
    library = bytearray(link(compile_hip(DOUBLE, "gfx90a", "--offload-compress")))
    library[library.index(b"CCOB") + 600] ^= 1
    return bytes(library)


def cut_dll():
    code = compile_hip(DOUBLE, "gfx1100", "--target=x86_64-pc-windows-msvc")
    return wheels.link_dll(code, "amdhip64_7.dll")[:-700]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (bytes, "empty"),
        (lambda: b"version https://git-lfs", "neither an ELF nor a PE"),
        (lambda: hip_library()[:-100], "truncated"),
        (cut_dll, "truncated"),
        (bundle_bomb, "past the limit"),
        (flipped_in_bundle, "offload bundle 1"),
    ],
)
def test_a_bad_library(tmp_path, make, cause):
    finding = unreadable(wheels.pack(tmp_path, {PATH: make()}))
    assert finding["library"] == PATH and cause in finding["message"]


def kpack_with_table(table):
    return struct.pack("<4sIQ", b"KPAK", 1, 16) + table


def with_damaged_note():
    data = bytearray(code_object())
    data[data.index(b"AMDGPU\0\0") + 8] = 0xC1
    return bytes(data)


def kpack_bomb():
    archive = kpack({"a#0": {"gfx90a": code_object()}})
    return archive.replace(message_pack(len(code_object())), message_pack(1 << 50))


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("k.co", lambda: code_object()[:-100], "truncated"),
        ("k.hsaco", lambda: bytes(100), "named as device code"),
        ("k.hsaco", with_damaged_note, "list of kernels"),
        ("libk.so", lambda: link(embedded(with_damaged_note())), "embedded"),
        ("k.kpack", lambda: kpack({"a#0": {"gfx90a": code_object()}})[:-20], "its table"),
        ("k.kpack", lambda: kpack_with_table(b"\x81\xa1x" + b"\x91" * 500_000), "its table"),
        ("k.kpack", lambda: kpack_with_table(b"\x81\xa3toc\xdf\xff\xff\xff\xff"), "its table"),
        ("k.kpack", kpack_bomb, "past the limit"),
        (
            "libk.so",
            lambda: with_section(
                link(compile_c()), ".nv_fatbin", b"\x50\xed\x55\xba\1\0\x10\0" + b"\xff" * 8
            ),
            "CUDA",
        ),
    ],
)
def test_bad_device_code(tmp_path, name, make, cause):
    wheel = wheels.pack(tmp_path, {name: make()})
    finding = only(wheels.audit(bounded, wheel, "--no-matrix"), "unreadable")
    assert finding["library"] == f"demo/{name}" and cause in finding["message"]
    assert name in bounded("inspect", "--kernels", wheel, code=1).stderr


def test_random_damage_to_device_code_never_crashes(tmp_path):
    chance, files = random.Random(5), {}
    kinds = {"co": code_object(), "kpack": kpack({"a#0": {"gfx90a": code_object()}}), "so": hip_library()}
    for number in range(300):
        for extension, whole in kinds.items():
            data = bytearray(whole)
            for _ in range(8):
                data[chance.randrange(len(data))] = chance.choice([0, 0xFF, chance.randrange(256)])
            files[f"k{number}.{extension}"] = bytes(data)
    findings = wheels.audit(bounded, wheels.pack(tmp_path, files), "--no-matrix")
    assert {it["library"].rsplit(".")[1] for it in findings if it["rule"] == "unreadable"} == set(kinds)


def test_random_damage_to_a_wheel_never_crashes(tmp_path):
    chance, whole = random.Random(4), wheels.pack(tmp_path, {PATH: hip_library()}).read_bytes()
    damaged = [tmp_path / f"demo-1.{n}-py3-none-manylinux_2_28_x86_64.whl" for n in range(300)]
    for wheel in damaged:
        data = bytearray(whole)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice([0, 0xFF, chance.randrange(256)])
        wheel.write_bytes(data)
    assert len({finding["wheel"] for finding in wheels.audit(bounded, *damaged, "--no-matrix")}) > 250


@pytest.mark.full
def test_a_gigabyte_library_in_a_zip64_wheel(sid, tmp_path):
    rocblas = (sid.root / "usr/lib/x86_64-linux-gnu/librocblas.so").resolve()
    (library,) = json.loads(bounded("inspect", "--json", rocblas).stdout)["libraries"]
    assert "gfx90a" in {name.split(":")[0] for name in library["architectures"]}

    base = members(wheels.pack(tmp_path / "base", {}, tag="linux_x86_64"))
    rows = base.pop(f"{DIST_INFO}/RECORD").decode()
    wheel = tmp_path / "demo-1.0-py3-none-linux_x86_64.whl"
    try:
        with zipfile.ZipFile(wheel, "w") as archive, rocblas.open("rb") as source:
            # The filler puts the library past 4 GiB, where only Zip64 can point.
            large = {"demo/filler": [bytes(1 << 24)] * 257, PATH: iter(lambda: source.read(1 << 24), b"")}
            for name, blocks in large.items():
                digest = hashlib.sha256()
                with archive.open(name, "w", force_zip64=True) as member:
                    for block in blocks:
                        member.write(block)
                        digest.update(block)
                rows += wheels.record_row(name, digest.digest(), archive.getinfo(name).file_size)
            for name, contents in {**base, f"{DIST_INFO}/RECORD": rows}.items():
                archive.writestr(name, contents)
        findings = wheels.audit(bounded, wheel, "--no-matrix", "--arch=gfx1900")
    finally:
        wheel.unlink()
    assert not [finding for finding in findings if finding["rule"] in ("unreadable", "record")]
    assert [finding["library"] for finding in findings if finding["rule"] == "size"] == [wheel.name]
    (missing,) = [finding for finding in findings if finding["rule"] == "missing-architecture"]
    assert " ".join(library["architectures"]) in missing["message"]

"""Device code outside a fat binary. The code objects come from clang 19, and the archives are packed here."""

import struct

from wheels import DOUBLE, compile_c, compile_hip, link, with_section


def code_object(architecture="gfx90a", source=DOUBLE, *flags):
    return compile_hip(source, architecture, "--offload-device-only", "--no-gpu-bundle-output", *flags)


def bundle(architectures="gfx90a", source=DOUBLE, *flags):
    """What `hipcc --genco` writes."""
    return compile_hip(source, architectures, "--offload-device-only", *flags)


def embedded(*blobs):
    """An object file that holds each blob as an array, as `xxd -i` would give it."""
    arrays = (f"const unsigned char blob{n}[] = {{{','.join(map(str, it))}}};" for n, it in enumerate(blobs))
    return compile_c("\n".join(arrays))


def message_pack(value):
    match value:
        case int():
            return b"\xcf" + struct.pack(">Q", value)
        case str():
            return b"\xda" + struct.pack(">H", len(value.encode())) + value.encode()
        case list():
            return b"\xdc" + struct.pack(">H", len(value)) + b"".join(map(message_pack, value))
    pairs = b"".join(message_pack(key) + message_pack(item) for key, item in value.items())
    return b"\xde" + struct.pack(">H", len(value)) + pairs


def zstd_frame(data):
    """A frame of one stored block."""
    return (
        b"\x28\xb5\x2f\xfd\xa0"
        + struct.pack("<I", len(data))
        + (len(data) << 3 | 1).to_bytes(3, "little")
        + data
    )


def kpack(code, *, compressed=True):
    """An archive of `{"library#N": {gpu: code object}}`."""
    toc, blobs = {}, []
    for key, gpus in code.items():
        for gpu, data in gpus.items():
            toc.setdefault(key, {})[gpu] = {
                "type": "hsaco",
                "ordinal": len(blobs),
                "original_size": len(data),
            }
            blobs.append(data)
    if compressed:
        frames = [zstd_frame(blob) for blob in blobs]
        body = struct.pack("<I", len(frames)) + b"".join(struct.pack("<I", len(it)) + it for it in frames)
        table = {"compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": len(body)}
    else:
        body = b"".join(blobs)
        places = [{"offset": 64 + sum(map(len, blobs[:n])), "size": len(it)} for n, it in enumerate(blobs)]
        table = {"compression_scheme": "none", "blobs": places}
    header = struct.pack("<4sIQ", b"KPAK", 1, 64 + len(body)).ljust(64, b"\0")
    return header + body + message_pack({"format_version": 1, "toc": toc, **table})


def kpack_library(name):
    """A library whose fat binaries were moved to archives, where it is called `name`."""
    reference = {"kernel_name": name, "kpack_search_paths": [".kpack/demo_@GFXARCH@.kpack"]}
    return with_section(link(compile_c()), ".rocm_kpack_ref", message_pack(reference))

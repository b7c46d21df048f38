use std::io::Write;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

type Entries = Vec<((&'static str, &'static str), Vec<u8>)>;

/// This has each form of id that compilers write, and the target id in it.
const IDS: [(&str, &str); 6] = [
    ("hipv4-amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", "gfx90a:sramecc+:xnack-"),
    ("hip-amdgcn-amd-amdhsa-gfx906", "gfx906"),
    ("hip-amdgcn-amd-amdhsa-unknown-gfx1100", "gfx1100"),
    ("hipv4-amdgcn-amd-amdhsa--gfx10-3-generic", "gfx10-3-generic"),
    ("hip-spirv64-amd-amdhsa--amdgcnspirv", "amdgcnspirv"),
    ("hip-spirv64-amd-amdhsa-unknown-amdgcnspirv", "amdgcnspirv"),
];
const ZSTD: Packing = Packing::Zstd { version: 3 };

fn plain(entries: &Entries) -> Vec<u8> {
    let host = (("host-x86_64-unknown-linux-gnu-", ""), Vec::new());
    let all: Vec<_> = std::iter::once(&host).chain(entries).collect();
    let mut offset = 32 + all.iter().map(|((id, _), _)| 24 + id.len()).sum::<usize>();
    let mut bytes = [&PLAIN_MAGIC[..], &(all.len() as u64).to_le_bytes()].concat();
    for ((id, _), code) in &all {
        bytes.extend([offset, code.len(), id.len()].iter().flat_map(|number| (*number as u64).to_le_bytes()));
        bytes.extend(id.bytes());
        offset += code.len();
    }
    bytes.extend(all.iter().flat_map(|(_, code)| code));
    bytes
}

fn pack(raw: &[u8], packing: Packing) -> Vec<u8> {
    let (version, method, payload) = match packing {
        Packing::Plain => return raw.to_vec(),
        Packing::Zstd { version } => (version, 1u16, zstd::encode_all(raw, 1).unwrap()),
        Packing::Zlib { version } => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(raw).unwrap();
            (version, 0, encoder.finish().unwrap())
        }
    };
    let sizes = match version {
        1 => (raw.len() as u32).to_le_bytes().to_vec(),
        2 => [24 + payload.len(), raw.len()].map(|size| (size as u32).to_le_bytes()).concat(),
        _ => [32 + payload.len(), raw.len()].map(|size| (size as u64).to_le_bytes()).concat(),
    };
    [
        &COMPRESSED_MAGIC[..],
        &version.to_le_bytes(),
        &method.to_le_bytes(),
        &sizes,
        &<md5::Md5 as md5::Digest>::digest(raw)[..8],
        &payload,
    ]
    .concat()
}

fn section(bundles: &[(Packing, Entries)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (packing, entries) in bundles {
        // The compiler ends each bundle with a zero byte, so one that fills its page is followed by an empty page.
        bytes.resize(if bytes.is_empty() { 0 } else { (bytes.len() + 1).next_multiple_of(4096) }, 0);
        bytes.extend(pack(&plain(entries), *packing));
    }
    bytes
}

fn read(bytes: &[u8]) -> Result<Vec<Bundle>> {
    read_bundles(bytes.into(), &Reading::new(Depth::Listing, 0))
}

fn bundle() -> impl Strategy<Value = (Packing, Entries)> {
    let compressed = (1..=3).flat_map(|version| [Packing::Zlib { version }, Packing::Zstd { version }]);
    let decoy = select(vec![COMPRESSED_MAGIC.repeat(1500), PLAIN_MAGIC.repeat(200)]);
    let code = prop_oneof![vec(any::<u8>(), 1..200), decoy];
    (select(compressed.chain([Packing::Plain]).collect::<Vec<_>>()), vec((select(&IDS[..]), code), 1..4))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_is_read(bundles in vec(bundle(), 1..4)) {
        let expected = bundles.iter().map(|(packing, entries)| {
            let code_objects = entries.iter().map(|((_, id), code)| {
                CodeObject { architecture: id.to_string(), size: code.len() as u64, ..CodeObject::default() }
            });
            Bundle { packing: *packing, code_objects: code_objects.collect() }
        });
        prop_assert_eq!(read(&section(&bundles)).unwrap(), expected.collect::<Vec<_>>());
    }

    #[test]
    fn a_cut_bundle_is_an_error(bundle in bundle(), cut in any::<Index>()) {
        let bytes = section(&[bundle]);
        prop_assert!(read(&bytes[..cut.index(bytes.len())]).is_err());
    }

    #[test]
    fn damage_never_changes_what_a_compressed_bundle_holds(bundle in bundle(), at in any::<Index>(), bit in 0..8u8) {
        let compressed = bundle.0 != Packing::Plain;
        let mut bytes = section(&[bundle]);
        let intact = read(&bytes).unwrap();
        let at = at.index(bytes.len());
        bytes[at] ^= 1u8 << bit;
        if let Ok(damaged) = read(&bytes) {
            prop_assert!(!compressed || damaged == intact);
        }
    }
}

#[test]
fn each_lie_is_named() {
    let raw = plain(&vec![(IDS[0], vec![7; 100]), (IDS[1], vec![8; 100])]);
    let patched =
        |bytes: &[u8], at: usize, value: u64| [&bytes[..at], &value.to_le_bytes(), &bytes[at + 8..]].concat();
    let packed = pack(&raw, ZSTD);
    let first_entry = 32 + 24 + "host-x86_64-unknown-linux-gnu-".len();
    for (bytes, cause) in [
        (vec![0; 9000], "only zeros"),
        (patched(&raw, 24, u64::MAX), "entries"),
        (patched(&raw, first_entry, u64::MAX), "there are only"),
        (patched(&raw, first_entry + 8, 150), "overlaps"),
        (patched(&raw, first_entry + 16, 1 << 40), "an id claims"),
        ([&raw[..], b"junk that follows a bundle"].concat(), "bundle 2"),
        (pack(&raw, Packing::Zstd { version: 4 }), "version 4"),
        (patched(&packed, 8, 1 << 40), "the section has"),
        (patched(&[&packed[..], &packed].concat(), 8, 2 * packed.len() as u64), "ends before"),
        (patched(&packed, 16, 1 << 40), "past the limit"),
        (patched(&packed, 16, raw.len() as u64 + 1), "ends after"),
        (patched(&pack(&[&raw[..], &[0; 1 << 20]].concat(), ZSTD), 16, raw.len() as u64), "expands past"),
        (patched(&packed, 24, 0), "hash"),
    ] {
        let error = format!("{:#}", read(&bytes).unwrap_err());
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

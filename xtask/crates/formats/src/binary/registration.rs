//! Finds the kernels that the host code registers and that some GPU's code lacks.
//!
//! The compiler registers each kernel with `__hipRegisterFunction(handle, stub, name, name, -1, 0, …)`. No table
//! lists those calls, and symbols may be stripped, so they are recognised by how they set their arguments.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, ensure};
use memchr::memmem;

use super::linkage::{Format, Layout, Section};
use super::{Bundle, DeviceCode, KernelId, Reading, in_gpu_order};

/// These encode `mov r8d, -1`, and for Windows `mov dword [rsp+32], -1`.
const FIFTH_ARGUMENT: [&[u8]; 2] = [b"\x41\xb8\xff\xff\xff\xff", b"\xc7\x44\x24\x20\xff\xff\xff\xff"];
/// The other arguments are set within this many bytes.
const REACH: u64 = 32;
const MAX_CALLS: usize = 1_000_000;
const MAX_NAME_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MissingKernel {
    pub symbol: Arc<str>,
    /// These are the target ids whose code lacks it.
    pub architectures: Vec<String>,
}

pub(super) fn missing_kernels(
    layout: &Layout<'_>,
    code: &DeviceCode,
    reading: &Reading,
) -> Result<Vec<MissingKernel>> {
    let has_rosters = |bundle: &Bundle| bundle.code_objects.iter().any(|object| object.roster.is_some());
    if layout.linkage.machine != "x86_64" || !code.bundles.iter().any(has_rosters) {
        return Ok(Vec::new());
    }
    let holders = MissingTargets::new(&code.bundles);
    // CUDA registers its kernels with the same arguments, and SPIR-V's kernels are not read.
    let all_are_known = code.cuda.is_empty() && code.bundles.iter().all(has_rosters);
    let everywhere = in_gpu_order(
        code.bundles
            .iter()
            .flat_map(|it| &it.code_objects)
            .filter(|it| it.roster.is_some())
            .map(|it| &*it.architecture),
    );
    let calls = registrations(layout, reading)?;
    let is_kernel = |call: &Call| holders.0.contains_key(&call.id);
    let mut missing = BTreeMap::new();
    for (index, call) in calls.iter().enumerate() {
        let known = holders.0.get(&call.id);
        if known.is_some_and(|lacking| lacking.is_empty()) || (known.is_none() && !all_are_known) {
            continue;
        }
        let Some(name) = name_at(&layout.sections, call.name)? else { continue };
        let architectures = match known {
            Some(lacking) => in_gpu_order(lacking.iter().copied()),
            None => {
                // Some other function may take a plain word twice and then -1. It would not stand among these calls.
                let mut neighbours = calls[index.saturating_sub(1)..].iter().take(3);
                let is_near = |other: &Call| is_kernel(other) && other.address.abs_diff(call.address) < 128;
                if !name.starts_with(b"_Z") && !holders.0.is_empty() && !neighbours.any(is_near) {
                    continue;
                }
                everywhere.clone()
            }
        };
        reading.keep(128 + architectures.iter().map(|id| id.len() + 32).sum::<usize>())?;
        missing.insert(reading.name(&name)?, architectures);
    }
    Ok(missing.into_iter().map(|(symbol, architectures)| MissingKernel { symbol, architectures }).collect())
}

/// The target ids that lack each kernel of the fat binaries.
struct MissingTargets<'a>(HashMap<KernelId, BTreeSet<&'a str>>);

impl<'a> MissingTargets<'a> {
    /// A GPU that a whole bundle lacks is another fault, and is not counted here. A template's instance can be
    /// in many bundles, and one that has it for a GPU may be the one that the runtime uses.
    fn new(bundles: &'a [Bundle]) -> Self {
        let rosters = |bundle: &'a Bundle| {
            bundle
                .code_objects
                .iter()
                .filter_map(|it| Some((it.architecture.as_str(), &it.roster.as_ref()?.ids)))
        };
        let mut lacking: HashMap<KernelId, BTreeSet<&str>> = HashMap::new();
        for bundle in bundles {
            let mut counts: HashMap<KernelId, usize> = HashMap::new();
            rosters(bundle).flat_map(|(_, ids)| ids).for_each(|id| *counts.entry(*id).or_default() += 1);
            let all = rosters(bundle).count();
            for (id, count) in counts {
                let gpus = lacking.entry(id).or_default();
                if count < all {
                    gpus.extend(
                        rosters(bundle).filter(|(_, ids)| ids.binary_search(&id).is_err()).map(|it| it.0),
                    );
                }
            }
        }
        for (gpu, ids) in bundles.iter().flat_map(rosters) {
            for id in ids {
                lacking.get_mut(id).map(|gpus| gpus.remove(gpu));
            }
        }
        Self(lacking)
    }
}

struct Call {
    address: u64,
    /// This is the address of the kernel's name.
    name: u64,
    id: KernelId,
}

fn registrations(layout: &Layout<'_>, reading: &Reading) -> Result<Vec<Call>> {
    let windows = layout.linkage.format == Format::Pe;
    let mut calls = Vec::new();
    for section in layout.sections.iter().filter(|section| section.is_code) {
        for (offset, _) in section.contents.find(&[FIFTH_ARGUMENT[usize::from(windows)]], MAX_CALLS)? {
            let start = offset.saturating_sub(REACH);
            let window = section.contents.after(start)?.head(offset - start + REACH)?;
            let address = section.address.wrapping_add(start);
            let Some(name) = name_argument(&window, (offset - start) as usize, address, windows) else {
                continue;
            };
            let Some(text) = name_at(&layout.sections, name)? else { continue };
            reading.expand(text.len() as u64 + 256)?;
            ensure!(calls.len() < MAX_CALLS, "it registers more than the limit of {MAX_CALLS} kernels");
            calls.push(Call { address, name, id: KernelId::from_symbol(text) });
        }
    }
    Ok(calls)
}

/// Gives the address that the code around `window[anchor]` passes as both its third and its fourth argument.
fn name_argument(window: &[u8], anchor: usize, address: u64, windows: bool) -> Option<u64> {
    // `lea` into one of the two registers, and the `mov` that copies it to the other.
    let forms: [(&[u8], &[u8]); 2] = match windows {
        false => [(b"\x48\x8d\x0d", b"\x48\x89\xca"), (b"\x48\x8d\x15", b"\x48\x89\xd1")],
        true => [(b"\x4c\x8d\x05", b"\x4d\x89\xc1"), (b"\x4c\x8d\x0d", b"\x4d\x89\xc8")],
    };
    let word = |at: usize| window.get(at..)?.first_chunk().copied();
    let relative = forms.iter().flat_map(|(load, copy)| {
        let loads = window.windows(3).enumerate().filter(move |(_, bytes)| bytes == load).map(|(at, _)| at);
        loads.filter(move |at| memmem::find(&window[*at..], copy).is_some())
    });
    if let Some(at) = relative.min_by_key(|at| at.abs_diff(anchor)) {
        return Some(
            address.wrapping_add(at as u64 + 7).wrapping_add_signed(i32::from_le_bytes(word(at + 3)?).into()),
        );
    }
    // A program with a fixed address has `mov edx, name` and `mov ecx, name`.
    let is_pair =
        |at: &usize| window[*at] == 0xba && window.get(at + 5) == Some(&0xb9) && word(at + 1) == word(at + 6);
    Some(u32::from_le_bytes(word((0..anchor).rfind(is_pair)? + 1)?).into())
}

/// Gives the symbol that is stored at this address, if one is.
fn name_at(sections: &[Section<'_>], address: u64) -> Result<Option<Vec<u8>>> {
    let after = sections.partition_point(|section| section.address <= address);
    let holds = |section: &&Section| address - section.address < section.contents.size();
    let Some(section) = sections[..after].last().filter(holds) else { return Ok(None) };
    let rest = section.contents.after(address - section.address)?;
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.$".contains(byte);
    let mut wanted = 256;
    while wanted <= MAX_NAME_BYTES {
        let mut text = rest.head(wanted)?;
        if let Some(end) = text.iter().position(|byte| !is_letter(byte)) {
            let is_name = end > 0 && text[end] == 0;
            text.truncate(end);
            return Ok(is_name.then_some(text));
        }
        wanted *= 4;
    }
    Ok(None)
}

//! Sorts a wheel's device code into the units that must each serve a GPU.
//!
//! The runtime picks one code object from each fat binary, so a library needs a GPU's code in every one of them. A
//! program picks its loose code objects itself, so those count together.

use crate::wheel::{Body, Member, Wheel};
use std::collections::{BTreeMap, BTreeSet};

use hipwheel_formats::binary::{Binary, in_gpu_order};
use hipwheel_formats::provided;
use hipwheel_formats::rocm::{Coverage, GpuTarget};
use hipwheel_support::text::counted;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// It is one file's fat binaries.
    FatBinaries,
    /// It is one file's fat binaries, which were moved to kpack archives. It has no lists if the wheel has no archive.
    Kpack,
    /// It is the wheel's loose, embedded and kpack code objects.
    Loose,
    KernelFiles(Blas),
}

/// The libraries that load their kernels from a folder beside them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blas {
    Rocblas,
    Hipblaslt,
}

impl Blas {
    const ALL: [Self; 2] = [Self::Rocblas, Self::Hipblaslt];

    pub fn name(self) -> &'static str {
        if self == Self::Rocblas { "rocBLAS" } else { "hipBLASLt" }
    }

    /// Tells whether `path` lies in its folder, which is `rocblas/library` or `rocblas/VERSION/library`.
    fn owns(self, path: &str) -> bool {
        let mut below = path.split('/').skip_while(|part| !part.eq_ignore_ascii_case(self.name())).skip(1);
        below.by_ref().take(2).any(|part| part == "library") && below.next().is_some()
    }

    fn is_library(self, member: &Member) -> bool {
        let name = member.file_name();
        provided::is_copy_of_rocm(name) && provided::original_stem(name).eq_ignore_ascii_case(self.name())
    }
}

#[derive(Debug)]
pub struct Unit<'a> {
    pub source: Source,
    /// This is what a finding names: the one file, or else the wheel.
    pub path: &'a str,
    pub files: Vec<&'a Member>,
    /// These are the target ids of each fat binary, and how many have that list. Loose code has one list.
    pub lists: BTreeMap<BTreeSet<&'a str>, usize>,
}

impl<'a> Unit<'a> {
    pub fn all_of(wheel: &'a Wheel) -> Vec<Self> {
        let archived = archived(wheel);
        let mut units: Vec<Self> = wheel
            .libraries()
            .filter_map(|(member, binary)| Self::of_library(member, binary, &archived))
            .collect();
        let is_loose = |member: &&Member| {
            member.code().is_some_and(|code| !code.loose.is_empty())
                // ROCm's libraries embed helper kernels for every GPU, which say nothing about the wheel's own.
                && !provided::is_copy_of_rocm(member.file_name())
                && !Blas::ALL.iter().any(|blas| blas.owns(&member.path))
        };
        let files: Vec<&Member> = wheel.members.iter().filter(is_loose).collect();
        if !files.is_empty() {
            let path = if let [only] = files[..] { &only.path } else { &wheel.file_name };
            units.push(Self { source: Source::Loose, path, lists: [(loose_ids(&files), 1)].into(), files });
        }
        units.extend(Blas::ALL.into_iter().filter_map(|blas| Self::of_kernel_files(wheel, blas)));
        units
    }

    fn of_library(member: &'a Member, binary: &'a Binary, archived: &Archived<'a>) -> Option<Self> {
        let mut lists = BTreeMap::new();
        let mut add = |ids| *lists.entry(ids).or_default() += 1;
        for bundle in binary.code.bundles.iter().filter(|bundle| !bundle.code_objects.is_empty()) {
            add(bundle.code_objects.iter().map(|object| object.architecture.as_str()).collect());
        }
        let moved = binary.kpack_name.as_deref().and_then(|name| archived.get(name));
        moved.into_iter().flat_map(BTreeMap::values).cloned().for_each(add);
        let source = if binary.kpack { Source::Kpack } else { Source::FatBinaries };
        let unit = Self { source, path: &member.path, files: vec![member], lists };
        // Where the archives know the library under no such name, they still count as loose code.
        (!unit.lists.is_empty() || (binary.kpack && archived.is_empty())).then_some(unit)
    }

    /// Gives `None` where the wheel has neither the library nor its folder.
    fn of_kernel_files(wheel: &'a Wheel, blas: Blas) -> Option<Self> {
        let files: Vec<&Member> = wheel.members.iter().filter(|member| blas.owns(&member.path)).collect();
        let library = wheel.libraries().find(|(member, _)| blas.is_library(member));
        let path = library.map(|(member, _)| member.path.as_str());
        let path = path.or((!files.is_empty()).then_some(wheel.file_name.as_str()))?;
        // A GPU needs both its code and its index. Each is judged if the folder has any of that kind.
        let indexes = files.iter().filter(|member| member.file_name().starts_with("TensileLibrary"));
        let indexed =
            indexes.filter(|member| member.code().is_none()).filter_map(|it| gpu_in(it.file_name()));
        let mut lists: BTreeMap<_, _> =
            [loose_ids(&files), indexed.collect()].into_iter().map(|ids| (ids, 1)).collect();
        lists.retain(|ids, _| !ids.is_empty());
        Some(Self { source: Source::KernelFiles(blas), path, files, lists })
    }

    /// Gives, for each library's path, the target ids that the wheel's kpack archives hold for it.
    pub(crate) fn archived_ids(wheel: &'a Wheel) -> BTreeMap<&'a str, Vec<String>> {
        let moved = Self::all_of(wheel).into_iter().filter(|unit| unit.source == Source::Kpack);
        moved.map(|unit| (unit.path, unit.held())).collect()
    }

    pub(crate) fn is_one_library(&self) -> bool {
        matches!(self.source, Source::FatBinaries | Source::Kpack)
    }

    /// Gives the number of its fat binaries.
    pub fn count(&self) -> usize {
        self.lists.values().sum()
    }

    /// Gives the target ids in any of it, oldest GPU first.
    pub fn held(&self) -> Vec<String> {
        in_gpu_order(self.lists.keys().flatten().copied())
    }

    /// Tells how many of its fat binaries serve `gpu` in this way.
    pub(crate) fn count_with(&self, gpu: &GpuTarget, coverage: Coverage) -> usize {
        self.lists.iter().filter(|(ids, _)| gpu.coverage(*ids) == coverage).map(|(_, count)| count).sum()
    }

    /// Tells whether each of its fat binaries has code that runs on `gpu`, if only under some setting of a feature.
    pub fn serves(&self, gpu: &GpuTarget) -> bool {
        !self.lists.is_empty() && self.count_with(gpu, Coverage::None) == 0
    }

    /// Gives its name for a row of a grid, or for the subject of a sentence.
    pub fn label(&self) -> String {
        match (self.source, &self.files[..]) {
            (Source::KernelFiles(blas), _) => format!("{}'s kernel files", blas.name()),
            (Source::Loose, [only]) if matches!(only.body, Body::Library(_)) => {
                format!("embedded in {}", only.file_name())
            }
            (_, [only]) => only.file_name().to_owned(),
            (_, files) => format!("code objects in {}", counted(files.len(), "file")),
        }
    }
}

/// The target ids of each fat binary of a library, by that library's name in the kpack archives.
type Archived<'a> = BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<&'a str>>>;

fn archived(wheel: &Wheel) -> Archived<'_> {
    let mut libraries = Archived::new();
    for (key, gpus) in wheel.members.iter().filter_map(Member::code).flat_map(|code| &code.kpack_toc) {
        let (name, number) = key.rsplit_once('#').unwrap_or((key, ""));
        libraries.entry(name).or_default().entry(number).or_default().extend(gpus.iter().map(String::as_str));
    }
    libraries
}

fn loose_ids<'a>(files: &[&'a Member]) -> BTreeSet<&'a str> {
    let objects = files.iter().filter_map(|member| member.code()).flat_map(|code| &code.loose);
    objects.map(|object| object.architecture.as_str()).collect()
}

/// Finds `gfx90a` in `TensileLibrary_lazy_gfx90a.dat` or `TensileLibrary_gfx90a-xnack-.dat`.
fn gpu_in(file_name: &str) -> Option<&str> {
    let rest = &file_name[file_name.rfind("gfx")?..];
    let generic = rest.find("-generic").map(|at| at + "-generic".len());
    let id = &rest[..generic.or(rest.find(|c: char| !c.is_ascii_alphanumeric()))?];
    id.parse::<GpuTarget>().is_ok().then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_files_are_known_by_their_folder_and_name() {
        assert!(Blas::Rocblas.owns("torch/lib/rocblas/library/TensileLibrary_lazy_gfx90a.dat"));
        assert!(Blas::Rocblas.owns("x.libs/rocblas/4.4.0/library/gfx90a/Kernels.so-000-gfx90a.hsaco"));
        assert!(!Blas::Rocblas.owns("x/rocblas/library") && !Blas::Hipblaslt.owns("x/rocblas/library/a.co"));
        for (name, gpu) in [
            ("TensileLibrary_lazy_gfx90a.dat", Some("gfx90a")),
            ("TensileLibrary_gfx90a-xnack-.dat", Some("gfx90a")),
            ("TensileLibrary_lazy_gfx10-3-generic.dat", Some("gfx10-3-generic")),
            ("TensileLibrary_Type_fallback.dat", None),
        ] {
            assert_eq!(gpu_in(name), gpu);
        }
    }
}

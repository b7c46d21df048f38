//! A wheel as the rules see it: each library beside its record and the target that it stands for.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hipwheel_build::artifact::record::{self, Record};
use hipwheel_formats::binary::{Binary, Symbols};
use hipwheel_formats::provided;
use hipwheel_formats::python::archive::base_name;
use hipwheel_formats::rocm::suffix::rocm_digits;
use hipwheel_formats::rocm::{Backend, Coverage};
use hipwheel_plan::plan::Target;

use super::Expectations;
use super::units::Unit;
use crate::wheel::{Body, Member, Wheel};

pub struct Subject<'a> {
    pub wheel: &'a Wheel,
    pub expected: &'a Expectations,
    /// These are the selected targets of the wheel's OS.
    pub targets: Vec<&'a Target>,
    /// They are in the order of their paths.
    pub libraries: Vec<NativeFile<'a>>,
    pub units: Vec<Unit<'a>>,
    /// These are what [`records_of`] gives.
    pub records: BTreeMap<&'a str, Result<Record>>,
    /// These are the wheel's `Requires-Dist` values, and the packages that it is a plugin for.
    pub requires: Vec<String>,
    /// This has each member's file name, as Windows compares it.
    pub lowercase_names: BTreeSet<String>,
    /// These are the exports of its own files, without those of the runtimes that it carries.
    own_symbols: Symbols,
}

pub struct NativeFile<'a> {
    pub member: &'a Member,
    pub binary: &'a Binary,
    pub record: Option<Record>,
    /// This is the selected target that it stands for.
    pub target: Option<&'a Target>,
}

impl<'a> NativeFile<'a> {
    pub fn path(&self) -> &'a str {
        &self.member.path
    }

    /// Gives its file name, and then its soname if it has one.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        std::iter::once(self.member.file_name()).chain(self.binary.linkage.soname.as_deref())
    }

    pub(crate) fn recorded_target(&self) -> Option<&str> {
        self.record.as_ref()?.target.as_deref()
    }

    /// Tells whether repair has bundled `other` for it.
    pub fn bundles(&self, other: &Self) -> bool {
        let is_it =
            |name: &str| other.member.file_name().starts_with(name.split(".so").next().unwrap_or(name));
        let mut needs = self.record.iter().flat_map(|record| &record.bundle);
        other.record.is_none() && other.path().contains(".libs/") && needs.any(|need| is_it(&need.name))
    }

    pub fn has_device_code(&self) -> bool {
        self.binary.kpack || self.binary.code.code_objects().next().is_some()
    }
}

/// Gives the records by the file that each describes: its name or, under pep517, its path.
pub(crate) fn records_of(wheel: &Wheel) -> BTreeMap<&str, Result<Record>> {
    let parsed = wheel.members.iter().filter_map(|member| match &member.body {
        Body::Metadata(json) => {
            Some((member.path.strip_suffix(record::SUFFIX)?.splitn(3, '/').last()?, Record::parse(json)))
        }
        _ => None,
    });
    parsed.collect()
}

/// A wheel with no Python code that installs into `OpenMM.libs/` is a plugin for OpenMM, whether or not it says so.
fn extended_packages(wheel: &Wheel) -> impl Iterator<Item = &str> {
    let has_python = wheel.members.iter().any(|it| it.path.ends_with(".py"))
        || wheel.libraries().any(|(member, binary)| binary.linkage.is_extension_module(member.file_name()));
    let own = wheel.dist_info.split('-').next().unwrap_or_default();
    let folders =
        wheel.libraries().filter_map(|(member, _)| member.path.split_once('/')?.0.strip_suffix(".libs"));
    let others = folders.filter(|name| !has_python && !name.eq_ignore_ascii_case(own));
    others.collect::<BTreeSet<_>>().into_iter().take(8)
}

impl<'a> Subject<'a> {
    pub fn new(wheel: &'a Wheel, expected: &'a Expectations) -> Self {
        let records = records_of(wheel);
        let os = wheel.os();
        let targets: Vec<&Target> =
            expected.builds.iter().map(|build| &build.target).filter(|target| target.os == os).collect();
        let library = |(member, binary): (&'a Member, &'a Binary)| {
            let readable = |key: &str| records.get(key)?.as_ref().ok();
            let by_name = || readable(member.file_name()).filter(|record| record.path.is_none());
            let record = readable(&member.path).or_else(by_name).cloned();
            let named = record.as_ref().and_then(|record| record.target.as_deref());
            let target = named.and_then(|name| targets.iter().find(|it| it.name.eq_ignore_ascii_case(name)));
            NativeFile { member, binary, target: target.copied(), record }
        };
        let libraries: Vec<NativeFile> = wheel.libraries().map(library).collect();
        let is_runtime = |name: &str| provided::is_copy_of_rocm(name) || name.starts_with("libpython3");
        let own = libraries.iter().filter(|library| !library.names().any(is_runtime));
        let own_symbols = Symbols::exported_by(own.map(|library| &library.binary.symbols));
        let lowercase_names = wheel.members.iter().map(|it| it.file_name().to_lowercase()).collect();
        let mut requires = wheel.requirements();
        requires.extend(extended_packages(wheel).map(str::to_owned));
        let units = Unit::all_of(wheel);
        let mut subject = Self {
            wheel,
            expected,
            targets,
            libraries,
            units,
            records,
            requires,
            lowercase_names,
            own_symbols,
        };
        subject.match_unattributed();
        subject
    }

    pub fn library(&self, path: &str) -> Option<&NativeFile<'a>> {
        let found = self.libraries.binary_search_by(|library| library.path().cmp(path));
        found.ok().map(|index| &self.libraries[index])
    }

    /// Tells whether one of the wheel's own files exports `symbol`.
    pub(crate) fn defines(&self, symbol: &str) -> bool {
        self.own_symbols.exports(symbol)
    }

    /// Finds a library's back end by its record, else by the project's patterns, else by its name.
    pub(crate) fn backend_of(&self, library: &NativeFile<'_>) -> Option<Backend> {
        let name = base_name(library.path());
        let by_pattern = || {
            let patterns = self.expected.patterns.as_ref()?;
            Backend::ALL
                .into_iter()
                .find(|backend| patterns.for_backend(*backend).iter().any(|it| it.matches(name)))
        };
        let by_record = library.record.as_ref().map(|record| record.backend);
        by_record.or_else(by_pattern).or_else(|| rocm_digits(name).map(|_| Backend::Hip))
    }

    pub(crate) fn is_served(&self, target: &Target) -> bool {
        self.libraries.iter().any(|library| library.target.is_some_and(|own| own.name == target.name))
    }

    /// Libraries that something else built name no target, and their suffix does not give the release. Each
    /// can still stand for one target: the pairs whose architectures agree best are made first.
    fn match_unattributed(&mut self) {
        let mut pairs = Vec::new();
        for (index, library) in
            self.libraries.iter().enumerate().filter(|(_, it)| it.recorded_target().is_none())
        {
            let held = library.binary.architectures();
            let release = library.record.as_ref().and_then(|record| record.rocm);
            for target in self.targets.iter().filter(|it| self.backend_of(library) == Some(it.backend())) {
                if release.is_none_or(|built| target.rocm().is_some_and(|planned| planned.includes(built))) {
                    let missing = target.gpus().filter(|gpu| gpu.coverage(&held) != Coverage::Full).count();
                    let distance = held.len().abs_diff(target.gpus().count());
                    pairs.push(((release.is_none(), missing, distance), index, *target));
                }
            }
        }
        pairs.sort_by_key(|(cost, ..)| *cost);
        for (_, index, target) in pairs {
            if self.libraries[index].target.is_none() && !self.is_served(target) {
                self.libraries[index].target = Some(target);
            }
        }
    }
}

//! A support question, answered from the wheel alone: which file loads, and does it run on this GPU?

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use hipwheel_formats::binary::{Binary, Depth, in_gpu_order, is_native_name};
use hipwheel_formats::provided;
use hipwheel_formats::rocm::selection::{Libraries, Machine, Match};
use hipwheel_formats::rocm::suffix::{LibraryName, Version};
use hipwheel_formats::rocm::{Backend, Coverage, GpuTarget, Os};
use hipwheel_support::error::Hint;
use hipwheel_support::text::{counted, join};
use hipwheel_support::usage;
use serde::Serialize;

use super::finding::some_of;
use super::units::{Source, Unit};
use crate::wheel::{Member, Wheel};

const SPIRV: &str = "amdgcnspirv";
const UNREAD: &str = "it calls HIP, and any kernels are compiled when it runs, or kept in a format that hipwheel does \
                      not read";

#[derive(Debug, Serialize)]
pub struct Answer {
    /// This is the library's file name. Where several files are used, it is the one with the most device code.
    pub selected: Option<String>,
    /// These are the paths of all the files that the answer is about.
    pub files: Vec<String>,
    #[serde(rename = "match")]
    pub how: Match,
    pub reason: String,
    pub warnings: Vec<String>,
    pub architectures: Vec<String>,
    pub gpu: Option<GpuAnswer>,
}

#[derive(Debug, Serialize)]
pub struct GpuAnswer {
    pub id: GpuTarget,
    /// This is `None` where the wheel's files cannot tell.
    pub covered: Option<bool>,
    pub reason: String,
}

/// What the user asks.
pub struct Question<'a> {
    /// Chooses among several sets of libraries, as in `lib<name>_rocm72.so`, or among files with other names.
    pub name: Option<&'a str>,
    /// It is `None` where the user has not said which runtime the machine has.
    pub machine: Option<Machine<'a>>,
    pub gpu: Option<&'a GpuTarget>,
}

impl Answer {
    pub fn find(path: &Path, question: &Question<'_>) -> Result<Self> {
        let listing = Wheel::read_some(path, Depth::Listing, &|_| false)?;
        let extension = if listing.os() == Os::Windows { ".dll" } else { ".so" };
        let is_cuda = question.machine.is_some_and(|machine| machine.cuda.is_some());
        let backend = if is_cuda { Backend::Cuda } else { Backend::Hip };
        let mut versioned =
            listing.members.iter().filter_map(|it| LibraryName::parse(it.file_name(), extension));
        if !versioned.any(|library| library.backend == backend) {
            let wheel = Wheel::read(path, Depth::Listing)?.require_readable()?;
            if let Some(answer) = Self::by_contents(&wheel, backend, extension, question)? {
                return Ok(answer);
            }
        }
        Self::by_suffix(path, &listing, extension, question)
    }

    /// A loader chooses one library by the version in its name.
    fn by_suffix(path: &Path, listing: &Wheel, extension: &str, question: &Question<'_>) -> Result<Self> {
        let (folder, name) = family(listing, question.name, extension)?;
        if question.machine.is_none() && !name.is_empty() {
            let error = usage!("the wheel has libraries that are named for a runtime's version");
            return Err(error.hint("give --hip, --cuda or --no-runtime"));
        }
        let files =
            listing.members.iter().filter(|member| folder_of(member) == folder).map(Member::file_name);
        let choice = Libraries::among(files, name, extension).select(question.machine.unwrap_or_default());
        let mut answer = Self {
            selected: choice.file.map(str::to_owned),
            files: choice.file.iter().map(|file| format!("{folder}{file}")).collect(),
            how: choice.how,
            reason: choice.reason,
            warnings: choice.warnings.into_iter().map(|(_, message)| message).collect(),
            architectures: Vec::new(),
            gpu: None,
        };
        let Some(selected) = answer.files.first().cloned() else {
            if name.is_empty() && question.machine.is_none() {
                (answer.how, answer.reason) =
                    (Match::NoLibrary, "the wheel holds no code for AMD GPUs".to_owned());
            }
            return Ok(answer);
        };
        let is_needed = |path: &str| path == selected || !is_native_name(path);
        let wheel = Wheel::read_some(path, Depth::Listing, &is_needed)?.require_readable()?;
        anyhow::ensure!(wheel.libraries().any(|(it, _)| it.path == selected), "{selected} is not a library");
        let is_cuda = LibraryName::parse(&selected[folder.len()..], extension)
            .is_some_and(|it| it.backend == Backend::Cuda);
        let (mut own, mut shared): (Vec<_>, Vec<_>) =
            Unit::all_of(&wheel).into_iter().partition(|unit| unit.is_one_library());
        own.retain(|unit| unit.path == selected);
        shared.retain(|unit| !is_cuda && unit.source == Source::Loose);
        if own.is_empty() {
            own = std::mem::take(&mut shared);
        }
        let calls_hip = wheel.libraries().any(|(it, binary)| it.path == selected && calls_hip(binary));
        answer.judge(&own, calls_hip, question.gpu);
        for (unit, gpu) in shared.iter().zip(question.gpu).filter(|(unit, gpu)| !unit.serves(gpu)) {
            answer.warnings.push(format!(
                "the loose code objects have no code for {gpu}, only for {}",
                unit.held().join(" ")
            ));
        }
        Ok(answer)
    }

    /// Nothing chooses among the files, so all their device code counts. Where hipwheel can read none, the
    /// answer is about the files that call HIP. It is `None` where there are none of those either.
    fn by_contents(
        wheel: &Wheel,
        backend: Backend,
        extension: &str,
        question: &Question<'_>,
    ) -> Result<Option<Self>> {
        let mut units = if backend == Backend::Hip { Unit::all_of(wheel) } else { Vec::new() };
        let mut files: Vec<&Member> = match backend {
            Backend::Hip => units.iter().flat_map(|unit| unit.files.iter().copied()).collect(),
            _ => wheel
                .members
                .iter()
                .filter(|it| it.code().is_some_and(|code| !code.cuda.is_empty()))
                .collect(),
        };
        // These are for the loader to choose.
        let is_chosen = |name: &str| {
            LibraryName::parse(name, extension).is_some() || name.ends_with(&format!("_cpu{extension}"))
        };
        files.retain(|member| !is_chosen(member.file_name()));
        let is_unread = backend == Backend::Hip && units.is_empty();
        if is_unread {
            let callers =
                wheel.libraries().filter(|(it, binary)| calls_hip(binary) && !is_chosen(it.file_name()));
            files.extend(callers.map(|(member, _)| member));
        }
        if files.is_empty() {
            return Ok(None);
        }
        if let Some(name) = question.name {
            let all = some_of(files.iter().map(|member| member.file_name()).collect::<BTreeSet<_>>());
            files.retain(|member| is_called(member, name));
            if files.is_empty() {
                return Err(
                    usage!("--name must choose a file with device code").hint(format!("the wheel has {all}"))
                );
            }
            units.retain(|unit| unit.files.iter().any(|member| is_called(member, name)));
        }
        let size = |member: &&&Member| member.code().map(|code| code.code_sizes().values().sum::<u64>());
        let paths: BTreeSet<&String> = files.iter().map(|member| &member.path).collect();
        let mut answer = Self {
            selected: files.iter().rev().max_by_key(size).map(|member| member.file_name().to_owned()),
            how: Match::Unversioned,
            reason: match paths.len() {
                1 => "its name has no version, so it is used with any runtime".to_owned(),
                count if is_unread => {
                    format!("no name has a version, so all {count} files that call HIP count")
                }
                count => format!("no name has a version, so all {count} files with device code count"),
            },
            files: paths.into_iter().cloned().collect(),
            warnings: Vec::from_iter(question.machine.and_then(|machine| other_runtime(wheel, machine.hip?))),
            architectures: Vec::new(),
            gpu: None,
        };
        answer.judge(&units, is_unread, question.gpu);
        Ok(Some(answer))
    }

    fn judge(&mut self, units: &[Unit<'_>], calls_hip: bool, gpu: Option<&GpuTarget>) {
        if units.is_empty() && calls_hip {
            match gpu {
                Some(gpu) => {
                    self.gpu = Some(GpuAnswer { id: gpu.clone(), covered: None, reason: UNREAD.to_owned() })
                }
                None => self.warnings.push(format!("hipwheel cannot tell which GPUs it runs on: {UNREAD}")),
            }
            return;
        }
        self.architectures = in_gpu_order(units.iter().flat_map(|unit| unit.lists.keys().flatten()).copied());
        let Some(gpu) = gpu else { return };
        let gaps: Vec<(&Unit<'_>, String)> =
            units.iter().filter_map(|unit| Some((unit, gap(unit, gpu)?))).collect();
        let used: Vec<&str> = self
            .architectures
            .iter()
            .map(String::as_str)
            .filter(|id| gpu.coverage([id]) != Coverage::None)
            .collect();
        let reason = match (units, &gaps[..]) {
            ([], _) => "it holds no code for AMD GPUs".to_owned(),
            (_, []) => {
                let any_has = |coverage| units.iter().any(|unit| unit.count_with(gpu, coverage) > 0);
                let used = join(used.into_iter().chain(any_has(Coverage::None).then_some(SPIRV)), " ");
                if any_has(Coverage::Partial) {
                    self.warnings.push(format!(
                        "it runs on {gpu} only with the features of {used}; `rocminfo` prints the GPU's whole id"
                    ));
                }
                if any_has(Coverage::None) {
                    self.warnings.push(format!(
                        "it runs on {gpu} only if the runtime can compile SPIR-V for that GPU"
                    ));
                }
                format!("it holds code for {used}")
            }
            ([_], [(_, gap)]) => gap.clone(),
            _ if gaps.len() == units.len() && used.is_empty() && !self.architectures.is_empty() => {
                format!("they hold code only for {}", self.architectures.join(" "))
            }
            _ => some_of(gaps.iter().map(|(unit, gap)| format!("{} ({gap})", unit.label()))),
        };
        self.gpu =
            Some(GpuAnswer { id: gpu.clone(), covered: Some(!units.is_empty() && gaps.is_empty()), reason });
    }

    pub fn works(&self) -> bool {
        self.selected.is_some() && self.gpu.as_ref().is_none_or(|gpu| gpu.covered == Some(true))
    }
}

fn calls_hip(binary: &Binary) -> bool {
    provided::links_hip(&binary.linkage) || binary.loads_device_code()
}

/// Tells whether `name` is the member's path, its file name, or that name without `lib` and the extension.
fn is_called(member: &Member, name: &str) -> bool {
    let file = member.file_name();
    let stem = file.split('.').next().unwrap_or(file);
    [&member.path, file, stem, stem.strip_prefix("lib").unwrap_or(stem)].contains(&name)
}

/// Gives a warning, if the wheel is linked only to other major versions of HIP than the user's.
fn other_runtime(wheel: &Wheel, hip: &str) -> Option<String> {
    if wheel.libraries().any(|(member, _)| provided::runtime_in(member.file_name()) == Some("HIP")) {
        return None;
    }
    let needed = wheel.libraries().flat_map(|(_, binary)| &binary.linkage.needed);
    let runtimes: BTreeSet<&String> = needed.filter(|name| name.starts_with("libamdhip64.so.")).collect();
    let own = format!("libamdhip64.so.{}", Version::from_reported(hip)?.major);
    (!runtimes.is_empty() && !runtimes.contains(&own)).then(|| {
        format!(
            "it needs {}, and HIP {hip} has {own}: it loads only if that other HIP is installed too",
            join(runtimes, " or ")
        )
    })
}

fn folder_of(member: &Member) -> &str {
    &member.path[..member.path.len() - member.file_name().len()]
}

/// Gives the folder and the name of the libraries that one loader chooses among.
fn family<'a>(wheel: &'a Wheel, wanted: Option<&str>, extension: &str) -> Result<(&'a str, &'a str)> {
    let of = |member: &'a Member| {
        Some((folder_of(member), LibraryName::parse(member.file_name(), extension)?.name))
    };
    let all: BTreeSet<(&str, &str)> = wheel.members.iter().filter_map(of).collect();
    let is_wanted = |(folder, name): &&(&str, &str)| {
        wanted.is_none_or(|wanted| wanted == *name || wanted.strip_prefix(folder) == Some(name))
    };
    let listed = join(all.iter().map(|(folder, name)| format!("{folder}{name}")), ", ");
    match all.iter().filter(is_wanted).collect::<Vec<_>>()[..] {
        [only] => Ok(*only),
        [] if all.is_empty() => Ok(("", "")),
        _ => {
            Err(usage!("--name must choose one set of the wheel's libraries")
                .hint(format!("it has {listed}")))
        }
    }
}

/// Says why `unit` does not run on `gpu`.
fn gap(unit: &Unit<'_>, gpu: &GpuTarget) -> Option<String> {
    let lacks = |ids: &BTreeSet<&str>| gpu.coverage(ids) == Coverage::None && !ids.contains(SPIRV);
    let lacking: usize = unit.lists.iter().filter(|(ids, _)| lacks(ids)).map(|(_, count)| count).sum();
    Some(match (unit.source, unit.count()) {
        (Source::Kpack, 0) => "its device code is in kpack archives that the wheel does not hold".to_owned(),
        (_, 0) => "the wheel holds none of them".to_owned(),
        _ if lacking == 0 => return None,
        (_, all) if lacking == all => format!("it holds code only for {}", unit.held().join(" ")),
        (Source::KernelFiles(_), _) => "some of those for this GPU are missing".to_owned(),
        (_, all) => format!("{lacking} of its {all} bundles have no code for it"),
    })
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.selected.as_deref().unwrap_or("no GPU library loads"))?;
        if self.files.len() > 1 {
            write!(f, " and {}", counted(self.files.len() - 1, "more file"))?;
        }
        write!(f, ": {}", self.reason)?;
        match &self.gpu {
            Some(GpuAnswer { id, covered: Some(true), reason }) => write!(f, "\n{id} is covered: {reason}"),
            Some(GpuAnswer { id, covered: None, reason }) => {
                write!(f, "\nhipwheel cannot tell whether {id} is covered: {reason}")
            }
            Some(GpuAnswer { id, reason, .. }) => write!(f, "\n{id} is not covered: {reason}"),
            None if self.architectures.is_empty() => Ok(()),
            None => write!(f, "\nit holds code for {}", self.architectures.join(" ")),
        }
    }
}

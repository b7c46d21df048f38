//! A support question, answered from the wheel alone: which file loads, and does it run on this GPU?

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::binary::{Binary, Depth, in_gpu_order};
use crate::rocm::selection::{Libraries, Machine, Match};
use crate::rocm::suffix::LibraryName;
use crate::rocm::{Coverage, GpuTarget, Os};
use crate::support::error::Hint;
use crate::support::text::join;
use crate::usage;
use crate::wheel::read::{Member, Wheel};

#[derive(Debug, Serialize)]
pub struct Answer {
    /// The library's file name.
    pub selected: Option<String>,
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
    pub covered: bool,
    pub reason: String,
}

impl Answer {
    /// `name` chooses among several sets of libraries, as in `lib<name>_rocm72.so`.
    pub fn find(
        path: &Path,
        name: Option<&str>,
        machine: Machine<'_>,
        gpu: Option<&GpuTarget>,
    ) -> Result<Self> {
        let listing = Wheel::read_some(path, Depth::Listing, &|_| false)?;
        let extension = if listing.os() == Os::Windows { ".dll" } else { ".so" };
        let (folder, name) = family(&listing, name, extension)?;
        let files =
            listing.members.iter().filter(|member| folder_of(member) == folder).map(Member::file_name);
        let choice = Libraries::among(files, name, extension).select(machine);
        let mut answer = Self {
            selected: choice.file.map(str::to_owned),
            how: choice.how,
            reason: choice.reason,
            warnings: choice.warnings.into_iter().map(|(_, message)| message).collect(),
            architectures: Vec::new(),
            gpu: None,
        };
        if let Some(file) = choice.file {
            let selected = format!("{folder}{file}");
            let wheel =
                Wheel::read_some(path, Depth::Listing, &|path| path == selected)?.require_readable()?;
            let Some((_, binary)) = wheel.libraries().next() else {
                anyhow::bail!("{selected} is not a library")
            };
            answer.architectures = binary.architectures();
            answer.gpu = gpu.map(|gpu| judge(binary, gpu, &mut answer.warnings));
        }
        Ok(answer)
    }

    pub fn works(&self) -> bool {
        self.selected.is_some() && self.gpu.as_ref().is_none_or(|gpu| gpu.covered)
    }
}

fn folder_of(member: &Member) -> &str {
    &member.path[..member.path.len() - member.file_name().len()]
}

/// The folder and the name of the libraries that one loader chooses among.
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

fn judge(binary: &Binary, gpu: &GpuTarget, warnings: &mut Vec<String>) -> GpuAnswer {
    let answer = |covered, reason| GpuAnswer { id: gpu.clone(), covered, reason };
    let held = binary.architectures();
    if held.is_empty() {
        let cause = if binary.kpack {
            "its device code is in kpack files, which are not read"
        } else {
            "it holds no code for AMD GPUs"
        };
        return answer(false, cause.to_owned());
    }
    let (mut used, mut lacking, mut partial, mut compiled) = (Vec::new(), 0, false, false);
    for bundle in &binary.code.bundles {
        let ids = || bundle.code_objects.iter().map(|object| object.architecture.as_str());
        used.extend(ids().filter(|id| gpu.coverage([id]) != Coverage::None));
        match gpu.coverage(ids()) {
            Coverage::Full => {}
            Coverage::Partial => partial = true,
            Coverage::None if ids().any(|id| id == "amdgcnspirv") => compiled = true,
            Coverage::None => lacking += 1,
        }
    }
    let used = in_gpu_order(used.into_iter().chain(compiled.then_some("amdgcnspirv"))).join(" ");
    match binary.code.bundles.len() {
        all if lacking == all => return answer(false, format!("it holds code only for {}", held.join(" "))),
        all if lacking > 0 => {
            return answer(false, format!("{lacking} of its {all} bundles have no code for it"));
        }
        _ => {}
    }
    if partial {
        warnings.push(format!(
            "it runs on {gpu} only with the features of {used}; `rocminfo` prints the GPU's whole id"
        ));
    }
    if compiled {
        warnings.push(format!("it runs on {gpu} only if the runtime can compile SPIR-V for that GPU"));
    }
    answer(true, format!("it holds code for {used}"))
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.selected.as_deref().unwrap_or("no GPU library loads"), self.reason)?;
        match &self.gpu {
            Some(GpuAnswer { id, covered: true, reason }) => write!(f, "\n{id} is covered: {reason}"),
            Some(GpuAnswer { id, reason, .. }) => write!(f, "\n{id} is not covered: {reason}"),
            None if self.architectures.is_empty() => Ok(()),
            None => write!(f, "\nit holds code for {}", self.architectures.join(" ")),
        }
    }
}
